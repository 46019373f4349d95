"""The gate, the embedding attacks and a domain penalty, inside a `transformers.Trainer`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from arpo._serialise import dumps, loads
from arpo.errors import require
from arpo.estimators import IndependencePenalty
from arpo.gate import DynamicGate, Gate
from arpo.perturb import Strategy

_GATE_FILE = "arpo_gate.safetensors"


class RobustTrainerMixin:
    """Put it before `transformers.Trainer` among a class's bases. Evaluation is left as it is.

    Args:
        strategy: Its embedding operators perturb each batch while the gate is open.
        gate: The default is `DynamicGate(threshold=0.1, window=10)`. Checkpoints hold its state.
        domain_penalty: Keeps the domain out of the mean last state, within each label. The rows
            then need an integer `domain` column, and `remove_unused_columns=False`.
        penalty_weight: Of that penalty.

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
        domain_penalty: IndependencePenalty | None = None,
        penalty_weight: float = 0.1,
        **kwargs: Any,
    ) -> None:
        self.strategy, self.gate = (
            strategy or Strategy(),
            gate or DynamicGate(threshold=0.1, window=10),
        )
        require(not self.strategy.text_operators, "Its rows are tokens, so it cannot edit text.")
        self.domain_penalty, self.penalty_weight = domain_penalty, penalty_weight
        super().__init__(*args, **kwargs)
        self._stock.add_callback(_gate_saver(self.gate))

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As the stock trainer's."""
        from transformers.trainer_utils import get_last_checkpoint

        path = resume_from_checkpoint
        path = get_last_checkpoint(self._stock.args.output_dir) if path is True else path
        if path and Path(path, _GATE_FILE).is_file():
            self.gate.load_state_dict(loads(Path(path, _GATE_FILE).read_bytes()))
        return super().train(resume_from_checkpoint, *args, **kwargs)  # type: ignore[misc]

    def compute_loss(
        self, model: Any, inputs: Mapping[str, Any], return_outputs: bool = False, **options: Any
    ) -> Any:
        """The stock loss, and in training the penalty and the gated loss under attack."""
        stock: Any = super().compute_loss  # type: ignore[misc]
        given = {name: value for name, value in inputs.items() if name != "domain"}
        if not model.training:
            return stock(model, given, return_outputs, **options)
        wanted = {"output_hidden_states": True} if self.domain_penalty else {}
        clean, outputs = stock(model, given | wanted, True, **options)
        loss, mask = clean, given.get("attention_mask", given["input_ids"] >= 0)
        if self.domain_penalty:
            require(
                "domain" in inputs, "Give the rows a `domain`, and set remove_unused_columns=False."
            )
            states, labels = outputs.hidden_states[-1][:, -mask.shape[1] :], given["labels"]
            mean = (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
            classes = labels if labels.ndim == 1 and not labels.is_floating_point() else None
            loss = loss + self.penalty_weight * self.domain_penalty(mean, inputs["domain"], classes)
        if len(self.strategy) and (weight := self.gate.update(clean)):
            plain = self._stock.accelerator.unwrap_model(model)
            embeddings = plain.get_input_embeddings()(given.pop("input_ids"))

            def loss_at(moved: Tensor, network: Any = plain) -> Tensor:
                return stock(network, given | {"inputs_embeds": moved}, **options)

            seed = self._stock.state.global_step
            attacked = self.strategy.attack(embeddings, loss_at, mask=mask, seed=seed)
            loss = loss + weight * loss_at(attacked, model)
        return (loss, outputs) if return_outputs else loss

    @property
    def _stock(self) -> Any:
        return self


def _gate_saver(gate: Gate) -> Any:
    from transformers import TrainerCallback

    class GateSaver(TrainerCallback):
        def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            folder = Path(args.output_dir, f"checkpoint-{state.global_step}")
            if args.should_save and folder.is_dir():
                (folder / _GATE_FILE).write_bytes(dumps(gate.state_dict()))

    return GateSaver()
