"""`compare_layers`: CKA between each layer of one model and each layer of another."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from torch import Tensor, nn

from arpo.errors import DataWarning, InputError, ReliabilityWarning, notify, require
from arpo.estimators._layers.choice import Layers
from arpo.estimators._layers.recorder import GramRecorder, Pool, count_rows, model_inputs
from arpo.estimators._layers.similarity import LayerSimilarity
from arpo.estimators._layers.sums import FEWEST_ROWS, HSICSums


def compare_layers(
    model_a: nn.Module,
    model_b: nn.Module,
    batches: Iterable[Any],
    *,
    layers: Layers | None = None,
    layers_b: Layers | None = None,
    prepare: Callable[[Any], Any] | None = None,
    prepare_b: Callable[[Any], Any] | None = None,
    pool: Pool | None = None,
) -> LayerSimilarity:
    """Measures how alike each layer of one model is to each layer of another, by linear CKA.

    This is the minibatch CKA of Nguyen, Raghu and Kornblith (2021), whose memory does not grow with
    the number of batches. Over shuffled batches, each of its three sums of unbiased HSIC has the
    whole data set's value as its expectation, whatever the batch size.

    The models run in evaluation mode with no gradients, and are left as they were.

    Args:
        model_a: Any module.
        model_b: Another one, or the same one again.
        batches: Such as a `DataLoader`. A batch is a tensor, a dict of the model's arguments, or a
            tuple that starts with one of those. Keys that a model does not take are left out.
        layers: Names from `named_modules`, patterns such as "encoder.layer.*", or classes such as
            `nn.Conv2d`. The default is the repeated blocks, and the modules around them. The second
            call of a module in one pass is named "name#2".
        layers_b: The same for `model_b`, if they differ from `layers`.
        prepare: Turns a batch into a model's input, as a tokenizer does.
        prepare_b: The same for `model_b`, if it differs from `prepare`.
        pool: Maps a layer's output and the (rows, tokens) boolean mask, or None, to the features
            to compare. By default, token states are averaged over the batch's `attention_mask`,
            and any other output is flattened.

    Example:
        >>> from torch import nn
        >>> narrow = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
        >>> wide = nn.Sequential(nn.Linear(4, 64), nn.ReLU())
        >>> compare_layers(narrow, wide, torch.randn(256, 4).split(32)).cka.shape
        torch.Size([3, 2])
    """
    require(
        not isinstance(batches, Tensor | Mapping),
        "batches must hold several batches. Pass [batch] for one, or tensor.split(batch_size).",
    )
    if layers_b is None:
        layers_b = layers
    if prepare_b is None:
        prepare_b = prepare
    record_a = GramRecorder(model_a, layers, pool)
    record_b = GramRecorder(model_b, layers_b, pool)
    needs_one_pass = model_b is model_a and layers_b == layers and prepare_b is prepare

    sums = None
    skipped_rows = 0
    for batch in batches:
        inputs_a = model_inputs(batch if prepare is None else prepare(batch))
        inputs_b = inputs_a
        if prepare_b is not None and prepare_b is not prepare:
            inputs_b = model_inputs(prepare_b(batch))
        rows = count_rows(inputs_a)
        rows_b = count_rows(inputs_b)
        require(rows == rows_b, f"The models must get the same rows, got {rows} and {rows_b}.")
        if rows < FEWEST_ROWS:
            skipped_rows += rows
            continue
        grams_a = record_a(inputs_a)
        grams_b = grams_a if needs_one_pass else record_b(inputs_b)
        if sums is None:
            sums = HSICSums(list(grams_a), list(grams_b))
        sums.add(grams_a, grams_b, rows)

    if sums is None:
        raise InputError(
            f"Unbiased CKA needs a batch of at least {FEWEST_ROWS} rows, and got none."
        )
    if skipped_rows:
        notify(
            f"Left out {skipped_rows} rows, whose batches had fewer than {FEWEST_ROWS}.",
            DataWarning,
        )
    irregular = sums.a.irregular | sums.b.irregular
    if irregular:
        notify(f"Left out layers that only some batches had: {sorted(irregular)}.", DataWarning)
    unmasked = record_a.unmasked | record_b.unmasked
    if unmasked:
        notify(
            f"The attention mask does not fit the outputs of {sorted(unmasked)}, so their padding "
            "was compared too. Pass pool= to leave it out.",
            ReliabilityWarning,
        )
    return LayerSimilarity(sums.cka(), tuple(sums.a.regular()), tuple(sums.b.regular()), sums.rows)
