"""The stage that starts a tuning from that of another run."""

import os

from torch import Tensor

from arpo.errors import ConfigError, ConfigWarning, RunError, notify, require, unknown
from arpo.models import PromptedModel
from arpo.runs import WEIGHTS, RunFolder, current_manifest
from arpo.training._stage import Stage, StageContext

_PROMPT = "tuning.prompt_embeddings"
_LAYER_PROMPTS = "tuning.layer_embeddings"
_KEEPS = ("invariant", "all")
_SPLIT_TUNINGS = ("split_prefix", "deep_prompt")
_UNSPLIT_TUNINGS = ("prompt", "dept")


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
        self.keep = keep
        self.freeze = freeze
        folder = RunFolder(run)
        folder.manifest()  # which refuses a folder that is not a run
        if not folder.has(WEIGHTS):
            raise RunError(f"transfer.run: {folder.path} has no model yet. Finish that run first.")
        self._weights = folder.read_weights(WEIGHTS)
        self._earlier_tuning = current_manifest(folder).get("tuning")

    def setup(self, context: StageContext) -> None:
        model = context.model
        trained = model.trained_parameters()
        if not self._keeps_slots(model):
            self._copy_whole_tuning(model)
        elif self._earlier_tuning in _UNSPLIT_TUNINGS:  # none of its slots is DI, so all are taken
            trained[_PROMPT].data.copy_(self._stored_weight(_PROMPT, trained[_PROMPT]))
        else:
            self._copy_invariant_slots(model)

        left_over = [name for name in self._weights.keys() - trained if name.startswith("tuning.")]
        if left_over and self._earlier_tuning in ("deep_prompt", "dept"):
            notify(
                "Only the prompt of transfer.run is taken. For the rest of its tuning, set "
                f"model.tuning={self._earlier_tuning}.",
                ConfigWarning,
            )

    def after_step(self, context: StageContext) -> None:
        has_frozen_slots = self.freeze and self._earlier_tuning not in _UNSPLIT_TUNINGS
        if has_frozen_slots and self._keeps_slots(context.model):
            self._copy_invariant_slots(context.model)

    def _keeps_slots(self, model: PromptedModel) -> bool:
        """Whether only the DI slots are wanted, and the model has such slots."""
        prompt = model.trained_parameters().get(_PROMPT)
        if self.keep != "invariant" or prompt is None:
            return False
        return model.tuning.split(prompt.data) is not None

    def _copy_whole_tuning(self, model: PromptedModel) -> None:
        trained = model.trained_parameters()
        wants_slots = self.keep == "invariant" and self._earlier_tuning in _SPLIT_TUNINGS
        if wants_slots and model.tuning.length:
            raise ConfigError("This tuning has no DI slots to keep. Set transfer.keep=all.")
        if any("lora_" in name and name not in trained for name in self._weights):
            raise ConfigError(
                "transfer.run has LoRA in layers that this model does not tune. Set "
                f"model.tuning={self._earlier_tuning}, with that run's options."
            )
        head_weights = set(model.head_parameters)
        for name, weight in trained.items():
            if weight not in head_weights:
                weight.data.copy_(self._stored_weight(name, weight))

    def _copy_invariant_slots(self, model: PromptedModel) -> None:
        trained = model.trained_parameters()
        parts = model.tuning.split(trained[_PROMPT].data)
        assert parts is not None
        invariant, _ = parts
        slots = len(invariant)
        invariant.copy_(self._stored_weight(_PROMPT, trained[_PROMPT])[:slots])
        if _LAYER_PROMPTS in trained and _LAYER_PROMPTS in self._weights:  # they begin at slot 1
            kept = self._stored_weight(_LAYER_PROMPTS, trained[_LAYER_PROMPTS])[:, : slots - 1]
            trained[_LAYER_PROMPTS].data[:, : slots - 1].copy_(kept)

    def _stored_weight(self, name: str, like: Tensor) -> Tensor:
        weight = self._weights.get(name)
        if weight is None or weight.shape != like.shape:
            found = "none" if weight is None else tuple(weight.shape)
            raise ConfigError(
                f"transfer.run needs {name} of shape {tuple(like.shape)}, and that run has "
                f"{found}. Use the same model.tuning and model.prefix_length in both."
            )
        return weight
