"""The gate, the embedding attacks and a domain penalty, inside a `transformers.Trainer`."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from arpo._serialise import dumps, loads
from arpo.errors import require
from arpo.estimators import AcrossProcesses, IndependencePenalty
from arpo.gate import Gate
from arpo.perturb import Strategy
from arpo.training._defaults import default_gate
from arpo.training._swapped_embeddings import swapped_embeddings

_GATE_FILE = "arpo_gate.safetensors"


class RobustTrainerMixin:
    """Put it before `transformers.Trainer` among a class's bases. Evaluation is left as it is.

    Args:
        strategy: Its embedding operators perturb each batch while the gate is open.
        gate: Says when they are on. The default is that of `Trainer`. Checkpoints hold its state.
        domain_penalty: Keeps the domain out of the mean last state, within each label. In an
            encoder-decoder that is the encoder's. The rows then need an integer `domain` column,
            and `remove_unused_columns=False`. It sees the rows of all processes.
        penalty_weight: The weight of that penalty.

    Example:
        >>> class RobustTrainer(RobustTrainerMixin, transformers.Trainer):
        ...     pass
        >>> name = "intfloat/e5-small-v2"
        >>> network = transformers.AutoModelForSequenceClassification.from_pretrained(name)
        >>> arguments = transformers.TrainingArguments("runs/stock", report_to="none")
        >>> strategy = Strategy([operators.create("fgsm")])
        >>> trainer = RobustTrainer(network, arguments, strategy=strategy)
    """

    def __init__(
        self,
        *args: Any,
        strategy: Strategy | None = None,
        gate: Gate | None = None,
        domain_penalty: IndependencePenalty | AcrossProcesses | None = None,
        penalty_weight: float = 0.1,
        **kwargs: Any,
    ) -> None:
        self.strategy = strategy or Strategy()
        self.gate = gate or default_gate()
        require(not self.strategy.text_operators, "Its rows are tokens, so it cannot edit text.")
        self.domain_penalty = domain_penalty
        self.penalty_weight = penalty_weight
        super().__init__(*args, **kwargs)
        self._stock.add_callback(_gate_saver(self.gate))

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Trains as the stock trainer does, and restores the gate from a checkpoint."""
        from transformers.trainer_utils import get_last_checkpoint

        path = resume_from_checkpoint
        if path is True:
            path = get_last_checkpoint(self._stock.args.output_dir)
        if path and Path(path, _GATE_FILE).is_file():
            self.gate.load_state_dict(loads(Path(path, _GATE_FILE).read_bytes()))
        return super().train(resume_from_checkpoint, *args, **kwargs)  # type: ignore[misc]

    def compute_loss(
        self, model: Any, inputs: Mapping[str, Any], return_outputs: bool = False, **options: Any
    ) -> Any:
        """Returns the stock loss, plus in training the penalty and the gated loss under attack."""
        stock_loss: Any = super().compute_loss  # type: ignore[misc]
        given = {name: value for name, value in inputs.items() if name != "domain"}
        if not model.training:
            return stock_loss(model, given, return_outputs, **options)
        wanted = {"output_hidden_states": True} if self.domain_penalty else {}
        losses, outputs = stock_loss(model, given | wanted, True, **options)
        clean = losses.mean()  # `DataParallel` gives a loss for each device
        loss = clean
        if self.domain_penalty:
            penalty = _domain_penalty(self.domain_penalty, inputs, outputs)
            loss = loss + self.penalty_weight * penalty
        weight = self.gate.update(clean) if len(self.strategy) else 0.0
        if weight:
            attacked = self._attacked_loss(model, given, functools.partial(stock_loss, **options))
            loss = loss + weight * attacked
        return (loss, outputs) if return_outputs else loss

    def _attacked_loss(
        self, model: Any, inputs: Mapping[str, Any], stock_loss: Callable[..., Tensor]
    ) -> Tensor:
        plain = self._stock.accelerator.unwrap_model(model)
        ids = inputs["input_ids"]

        def loss_at(embeddings: Tensor, network: Any) -> Tensor:
            with swapped_embeddings(plain, ids, embeddings):
                return stock_loss(network, dict(inputs)).mean()

        # A distributed wrapper takes each pass for a training step. `DataParallel` does not.
        searched = model if isinstance(model, nn.DataParallel) else plain
        attacked = self.strategy.attack(
            plain.get_input_embeddings()(ids),
            functools.partial(loss_at, network=searched),
            mask=_mask(inputs),
            seed=self._stock.state.global_step,
        )
        return loss_at(attacked, model)

    @property
    def _stock(self) -> Any:
        """This object as the `transformers.Trainer` that it is mixed into."""
        return self


def _mask(inputs: Mapping[str, Any]) -> Tensor:
    return inputs.get("attention_mask", inputs["input_ids"] >= 0)


def _domain_penalty(
    penalty: IndependencePenalty | AcrossProcesses,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Any],
) -> Tensor:
    require("domain" in inputs, "Give the rows a `domain`, and set remove_unused_columns=False.")
    key = "encoder_hidden_states" if "encoder_hidden_states" in outputs else "hidden_states"
    mask = _mask(inputs)
    states = outputs[key][-1][:, -mask.shape[1] :]  # a prompt's states come before the text's
    mean = (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
    labels = inputs.get("labels")
    has_classes = labels is not None and labels.ndim == 1 and not labels.is_floating_point()
    if not isinstance(penalty, AcrossProcesses):
        penalty = AcrossProcesses(penalty)
    return penalty(mean, inputs["domain"], labels if has_classes else None)


def _gate_saver(gate: Gate) -> Any:
    from transformers import TrainerCallback

    class GateSaver(TrainerCallback):
        def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            folder = Path(args.output_dir, f"checkpoint-{state.global_step}")
            if args.should_save and folder.is_dir():
                (folder / _GATE_FILE).write_bytes(dumps(gate.state_dict()))

    return GateSaver()
