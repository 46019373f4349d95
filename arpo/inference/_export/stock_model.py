"""Runs a model of transformers or PEFT as its user would, and compares it with the run."""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from arpo.errors import ExportError
from arpo.inference._export.agreement import agreement_with_run, relative_gap
from arpo.inference._export.samples import Outputs, Sample, without_padding
from arpo.inference._export.subject import Subject
from arpo.inference._export.tokenizer import padding_token_id
from arpo.models import REFUSALS

_MAX_GAP_FROM_PADDING = 1e-3
_HALF_PRECISIONS = ("float16", "bfloat16")


class MismatchError(ExportError):
    """A form of the export is not equal to the run. `gap` says how far from it that form was."""

    def __init__(self, cause: str, gap: float) -> None:
        super().__init__(cause)
        self.gap = gap


@dataclass(frozen=True)
class StockModel:
    """A network, and how it must be called to give the run's logits.

    Attributes:
        subject: The run that it stands for.
        network: A model of transformers or PEFT.
        auto_class: The name of the class that loads it, or its base.
        prompt_ids: Tokens that the tokenizer puts before every text.
        separate_head: Where that class cannot hold the head: the "weight" and "bias" that read the
            pooled state.
        mean: With `deviation`, undoes the scaling of a regression that gives the number itself.
        features: Which state the run's head reads: "first_token", "last_token", "decoder", or
            "pooled" before a separate head. None if they are not needed, or none is the run's.
        feature_scale: What a decoder's state is multiplied by, before its head reads it.
    """

    subject: Subject
    network: Any
    auto_class: str
    prompt_ids: tuple[int, ...] = ()
    separate_head: dict[str, Tensor] | None = None
    padding_side: str = "right"
    mean: float = 0.0
    deviation: float = 1.0
    features: str | None = None
    feature_scale: float = 1.0

    @torch.no_grad()
    def __call__(self, sample: Sample) -> Outputs:
        """Returns the network's logits, in the form of `sample.logits`, and any features."""
        config = self.network.config
        inputs = sample.inputs(config.pad_token_id, self.padding_side, self.prompt_ids)
        if config.is_encoder_decoder:
            start = config.decoder_start_token_id
            inputs["decoder_input_ids"] = torch.full((len(sample.ids), 1), start)
        if self.separate_head:
            pooled = self._pooled(self.network(**inputs).last_hidden_state.float(), sample.mask)
            logits = torch.nn.functional.linear(pooled, **self.separate_head)
            return Outputs(logits, pooled if self.features else None)
        if self.features is None:
            return Outputs(self._logits(self.network(**inputs), sample))
        out = self.network(**inputs, output_hidden_states=True)
        features = self._features(out, inputs["attention_mask"])
        return Outputs(self._logits(out, sample), features.float())

    def _features(self, out: Any, mask: Tensor) -> Tensor:
        if self.features == "decoder":
            return out.decoder_hidden_states[-1][:, 0] * self.feature_scale
        if self.features == "last_token":
            padding_at_end = mask.flip(1).argmax(1)
            return out.hidden_states[-1][torch.arange(len(mask)), -1 - padding_at_end]
        # A pooling layer gives the normalised mean at every position.
        return out.hidden_states[-1][:, 0]

    def _logits(self, out: Any, sample: Sample) -> Tensor:
        head = self.subject.task.head
        config = self.network.config
        if head.kind == "span":
            logits = torch.stack([out.start_logits, out.end_logits], -1).float()
            return without_padding(logits[:, -sample.ids.shape[1] :], sample.mask)
        if out.logits.ndim == 2:
            return (out.logits.float() - self.mean) / self.deviation
        padding = 0 if config.is_encoder_decoder else (1 - sample.mask).sum(1)
        next_token = out.logits[torch.arange(len(sample.ids)), -1 - padding].float()
        if sample.first_answers is None:
            return next_token[:, list(head.words)]
        next_token[:, list(self.prompt_ids)] = -torch.inf  # generation suppresses them
        return next_token.log_softmax(-1).gather(1, sample.first_answers)

    def checked(self) -> "StockModel":
        """Compares it with the run on the probes, and returns it with a padding side that works.

        Raises `MismatchError` if it differs on single sequences, or with padding on either side.
        """
        probes = self.subject.probes
        self.network.config.pad_token_id = padding_token_id(self.subject)
        alone = []
        for sample in probes.one_by_one():
            alone.append(self(sample).logits[0])
            self._require_close(relative_gap(sample.logits[0], alone[-1]))

        sides = ["right"]
        if self.subject.model.backbone.family == "causal" and "Sequence" in self.auto_class:
            sides.append("left")
        for side in sides:
            padded = replace(self, padding_side=side)
            gaps = (
                relative_gap(single, batched[: len(single)])
                for single, batched in zip(alone, padded(probes).logits, strict=True)
            )
            if max(gaps) <= _MAX_GAP_FROM_PADDING:
                return padded
        raise MismatchError("in a padded batch it would give other answers than for one row", 0.0)

    def with_features(self) -> "StockModel":
        """Returns it set to give the run's features too, if `decide` needs them and it can."""
        probes = self.subject.probes
        if probes.features is None:
            return self
        for form in self._forms_with_features():
            try:
                features = form(probes).features
            except REFUSALS:  # some models return no hidden states
                continue
            if features is None or features.shape != probes.features.shape:
                continue
            if max(map(relative_gap, probes.features, features)) <= self.subject.tolerance:
                return form
        return self

    def _forms_with_features(self) -> list["StockModel"]:
        config = self.network.config
        if self.separate_head:
            return [replace(self, features="pooled")]
        if config.is_encoder_decoder:
            scales = (1.0, config.hidden_size**-0.5)  # the second is T5's, with tied embeddings
            return [replace(self, features="decoder", feature_scale=scale) for scale in scales]
        if self.subject.model.backbone.family == "causal":
            return [replace(self, features="last_token")]
        return [replace(self, features="first_token")]

    def checks(self) -> dict[str, Any]:
        """Returns its agreement with the run in each precision, for usage.json."""
        exact = agreement_with_run(self.subject, self, self.subject.samples)
        self._require_close(exact.logit_gap)
        checks = {"float32": exact.record()}
        for dtype in _HALF_PRECISIONS:
            checks[dtype] = self._check_in(getattr(torch, dtype))
        return checks

    def _check_in(self, dtype: torch.dtype) -> dict[str, Any] | None:
        """Returns the agreement of a copy in that precision, or None if it gives no numbers."""
        converted = replace(self, network=copy.deepcopy(self.network).to(dtype))
        try:
            if not converted(self.subject.probes).logits.isfinite().all():
                return None
            return agreement_with_run(self.subject, converted, self.subject.samples).record()
        except REFUSALS:  # some architectures do not run in half precision
            return None

    def _pooled(self, states: Tensor, mask: Tensor) -> Tensor:
        if not self.subject.reads_the_mean:
            return states[:, 0]
        with_prompt = torch.nn.functional.pad(mask, (states.shape[1] - mask.shape[1], 0), value=1)
        total = (states * with_prompt[..., None]).sum(1)
        mean = total / with_prompt.sum(1, keepdim=True)
        return torch.nn.functional.layer_norm(mean, mean.shape[1:], eps=1e-12)

    def _require_close(self, gap: float) -> None:
        if gap > self.subject.tolerance:
            raise MismatchError(f"its logits would differ from the run's by {gap:.1%}", gap)


def first_that_agrees(subject: Subject, forms: Iterable[Callable[[], StockModel]]) -> StockModel:
    """Builds each form of an export in turn, and returns the first that equals the run.

    If none does, it raises `ExportError` with the fault of the one that came nearest.
    """
    failures = []
    for build in forms:
        try:
            return build().checked().with_features()
        except MismatchError as error:
            failures.append(error)
        except REFUSALS as error:
            cause = str(error).strip().partition("\n")[0]
            failures.append(
                MismatchError(f"it does not run ({type(error).__name__}: {cause})", math.inf)
            )
    no_head = MismatchError("transformers' classifier has a head that cannot be linear", math.inf)
    nearest = min(failures, key=lambda failure: failure.gap, default=no_head)
    tuning = type(subject.model.tuning).__name__
    architecture = subject.model.backbone.config.model_type
    raise ExportError(f"with {tuning} on {architecture}, {nearest}")
