"""Rows that share a sequence read as they do alone."""

import pytest
import torch
import transformers

from arpo.data import read_corpus
from arpo.evaluation import Predictor
from arpo.models import PromptedModel
from arpo.models._packing import _packs
from tests.support import DEMO


def adapted(folder):
    corpus = read_corpus(DEMO / "films.tsv")
    model = PromptedModel.from_pretrained(folder, corpus, pooling="mean")
    torch.manual_seed(0)
    for name, weight in model.trained_parameters().items():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.1)
    return model, Predictor.of(model, "main").task.encode(corpus.train[:24])


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert", "longformer"])
def test_states_and_gradients_are_those_of_peft_on_padded_rows(family, make_model):
    import peft

    model, batch = adapted(make_model(family))
    stock = transformers.AutoModel.from_pretrained(make_model(family)).eval()
    peft.inject_adapter_in_model(model.tuning.peft_config(stock, stock), stock)
    weights = {name: weight for name, weight in model.body.named_parameters() if "lora_" in name}
    assert not stock.load_state_dict(weights, strict=False).unexpected_keys
    mask = batch.attention_mask
    summed = (stock(batch.input_ids, mask)[0] * mask[..., None]).sum(1)
    want = torch.nn.functional.layer_norm(summed, summed.shape[-1:])
    got = model.run_backbone(batch, None, 0).z_head
    torch.testing.assert_close(got, want, atol=1e-4, rtol=0)

    direction = torch.randn_like(want)
    stock_weights = [stock.get_parameter(name) for name in weights]
    ours = torch.autograd.grad(got, list(weights.values()), direction, materialize_grads=True)
    theirs = torch.autograd.grad(want, stock_weights, direction, materialize_grads=True)
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_an_encoder_is_given_next_to_no_padding(family, make_model):
    model, batch = adapted(make_model(family))
    places = []
    model.body.embeddings.register_forward_hook(
        lambda *call: places.append(call[2][..., 0].numel())
    )
    model.run_backbone(batch, None, 0)
    real = int(batch.attention_mask.sum())
    assert sum(places) < 1.1 * real < batch.attention_mask.numel()


@pytest.mark.parametrize(
    "lengths", [[5], [90, 3, 3], [40, 41, 42, 5, 6], [7] * 30, [60, 50, 50, 1]]
)
def test_each_row_is_in_one_pack_that_fits(lengths):
    packs = _packs(lengths, 96)
    assert sorted(row for pack in packs for row in pack) == list(range(len(lengths)))
    assert max(sum(lengths[row] for row in pack) for pack in packs) <= 96
