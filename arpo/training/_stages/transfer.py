import os
from typing import TYPE_CHECKING

from torch import Tensor

from arpo.errors import ConfigError, RunError, TrainingWarning, notify, require, unknown
from arpo.runs import WEIGHTS, RunFolder, current_manifest
from arpo.training._stages.base import Stage

if TYPE_CHECKING:
    from arpo.training._trainer import Trainer

_PROMPT, _LAYERS = "tuning.prompt_embeddings", "tuning.layer_embeddings"
_KEEPS = ("invariant", "all")
_SPLIT, _UNSPLIT = ("split_prefix", "deep_prompt"), ("prompt", "dept")


class Transfer(Stage):
    """Starts the tuning from that of another run, on the same backbone. The heads start afresh.

    Args:
        run: Its folder.
        keep: "invariant" for its DI slots, or "all" of its tuning, as SPoT does. A tuning that has
            no DI slots is always taken whole.
        freeze: Holds the kept DI slots still.

    Example:
        >>> stages = [Transfer("runs/reviews"), ClosedFormHead()]
        >>> Trainer(model, corpus, TrainingArguments(steps=2), stages=stages).train()
    """

    name = "transfer"

    def __init__(
        self, run: str | os.PathLike[str], *, keep: str = "invariant", freeze: bool = True
    ) -> None:
        require(keep in _KEEPS, unknown("value of keep", keep, _KEEPS))
        self.keep, self.freeze, folder = keep, freeze, RunFolder(run)
        folder.manifest()
        if not folder.has(WEIGHTS):
            raise RunError(f"transfer.run: {folder.path} has no model yet. Finish that run first.")
        self._weights = folder.read_weights(WEIGHTS)
        self._earlier = current_manifest(folder).get("tuning")

    def setup(self, trainer: "Trainer") -> None:
        model, trained = trainer.model, trainer.model.trained_parameters()
        if not self._keeps_slots(trainer):
            if self.keep == "invariant" and self._earlier in _SPLIT and model.tuning.length:
                raise ConfigError("This tuning has no DI slots to keep. Set transfer.keep=all.")
            if any("lora_" in name and name not in trained for name in self._weights):
                raise ConfigError(
                    "transfer.run has LoRA in layers that this model does not tune. Set "
                    f"model.tuning={self._earlier}, with that run's options."
                )
            heads = set(model.head_parameters)
            for name, weight in trained.items():
                if weight not in heads:
                    weight.data.copy_(self._matching(name, weight))
        elif self._earlier in _UNSPLIT:  # its slots were trained as one, so none of them is DI
            trained[_PROMPT].data.copy_(self._matching(_PROMPT, trained[_PROMPT]))
        else:
            self._copy_invariant_slots(trainer)
        if self._earlier in ("deep_prompt", "dept") and any(
            name.startswith("tuning.") and name not in trained for name in self._weights
        ):
            notify(
                "Only the prompt of transfer.run is taken. For the rest of its tuning, set "
                f"model.tuning={self._earlier}.",
                TrainingWarning,
            )

    def after_step(self, trainer: "Trainer") -> None:
        if self.freeze and self._earlier not in _UNSPLIT and self._keeps_slots(trainer):
            self._copy_invariant_slots(trainer)

    def _keeps_slots(self, trainer: "Trainer") -> bool:
        prompt = trainer.model.trained_parameters().get(_PROMPT)
        split = None if prompt is None else trainer.model.tuning.split(prompt.data)
        return self.keep == "invariant" and split is not None

    def _copy_invariant_slots(self, trainer: "Trainer") -> None:
        trained = trainer.model.trained_parameters()
        parts = trainer.model.tuning.split(trained[_PROMPT].data)
        assert parts is not None
        slots = len(parts[0])
        parts[0].copy_(self._matching(_PROMPT, trained[_PROMPT])[:slots])
        if _LAYERS in trained and _LAYERS in self._weights:  # these begin at slot 1
            kept = self._matching(_LAYERS, trained[_LAYERS])[:, : slots - 1]
            trained[_LAYERS].data[:, : slots - 1].copy_(kept)

    def _matching(self, name: str, like: Tensor) -> Tensor:
        weights = self._weights
        if name not in weights or weights[name].shape != like.shape:
            found = tuple(weights[name].shape) if name in weights else "none"
            raise ConfigError(
                f"transfer.run needs {name} of shape {tuple(like.shape)}, and that run has "
                f"{found}. Use the same model.tuning and model.prefix_length in both."
            )
        return weights[name]
