"""ATTEMPT (Asai et al., 2022): each text attends over frozen prompts, and one that is trained."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from arpo.errors import ConfigError, ExportError, RunError, require
from arpo.models import Prompt, PromptedModel, tunings
from arpo.rivals._base import TwoPhaseRival, rivals
from arpo.runs import WEIGHTS, RunFolder, current_manifest
from arpo.training import Records, StageContext, head_stage

_ATTENTION_RATE = 0.3


@tunings.register("attempt")
class PromptMixture(Prompt):
    """A row's prompt is the trained one, plus the mean of all the prompts under its attention.

    Args:
        width: That of the bottleneck that turns a text into a query.
        affine: Whether the query's normalisation has a trained scale and shift.

    Attributes:
        sources: (sources, length, embedding width). The `Attempt` stage fills it.
    """

    saves_buffers = True
    sources: Tensor

    def __init__(
        self,
        backbone: Any,
        *,
        length: int = 20,
        seed: int = 0,
        width: int = 100,
        affine: bool = True,
    ) -> None:
        super().__init__(backbone, length=length, seed=seed)
        require(width >= 1, f"width must be at least 1, got {width}.")
        size = self.prompt_embeddings.shape[1]
        down, up = torch.randn(2, size, width, generator=self._generator())
        self.down = nn.Parameter(down / size**0.5)
        self.up = nn.Parameter(up.T.contiguous() / width**0.5)
        self.query_norm = nn.LayerNorm(size, elementwise_affine=affine)
        self.register_buffer("sources", torch.zeros(0, length, size))

    def attention(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        """Returns (sequences, sources + 1). The trained prompt is the last."""
        text = embeddings.masked_fill(mask[..., None] == 0, -torch.inf).amax(1)
        query = self.query_norm(nn.functional.silu(_normalised(text) @ self.down) @ self.up)
        keys = _normalised(self._prompts().amax(1))
        return (query @ keys.T / keys.shape[1] ** 0.5).softmax(-1)

    def row_prefix(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        mixed = torch.einsum("ns,slw->nlw", self.attention(embeddings, mask), self._prompts())
        return self.prompt_embeddings + mixed

    def rates(self) -> dict[nn.Parameter, float]:
        attention = (self.down, self.up, *self.query_norm.parameters())
        return super().rates() | dict.fromkeys(attention, _ATTENTION_RATE)

    def peft_adapter(self, model: Any, base: Any, **options: Any) -> Any:
        raise ExportError("PEFT has no ATTEMPT: its prompts cannot depend on the text")

    def _prompts(self) -> Tensor:
        return torch.cat([self.sources, self.prompt_embeddings[None]])


def _normalised(vectors: Tensor) -> Tensor:
    return nn.functional.layer_norm(vectors, vectors.shape[-1:])


class _SourcePrompt(NamedTuple):
    name: str
    backbone: str
    prompt: Tensor
    steps: int = 0  # with `tokens`, what it cost this run to train
    tokens: float = 0


@rivals.register("attempt")
class Attempt(TwoPhaseRival):
    """Gives the "attempt" tuning its frozen source prompts, and starts its own from the first.

    Args:
        runs: Folders of prompt runs on the same backbone. Without any, a prompt is first trained
            on each source domain.
        steps: For those trainings together. None is as many as the trainer's.

    Example:
        >>> corpus = read_corpus(["books.tsv", "dvd.tsv"])
        >>> model = PromptedModel.from_pretrained("intfloat/e5-small-v2", corpus, tuning="attempt")
        >>> stages = [Attempt(), ClosedFormHead()]
        >>> Trainer(model, corpus, TrainingArguments(steps=2), stages=stages).train()
        >>> len(model.tuning.sources)
        2
    """

    name = "attempt"
    options = ("runs", "steps")

    def __init__(
        self, runs: Sequence[str | os.PathLike[str]] = (), *, steps: int | None = None
    ) -> None:
        super().__init__(steps)
        self.runs = [runs] if isinstance(runs, str | os.PathLike) else list(runs)
        self._given = [_prompt_of(run) for run in self.runs]

    def setup(self, context: StageContext) -> None:
        shape = self._tuning(context, PromptMixture).prompt_embeddings.shape
        backbone = context.model.backbone.record["name"]
        for source in self._given:
            if source.backbone != backbone or source.prompt.shape != shape:
                raise ConfigError(
                    f"ATTEMPT needs prompts of {shape[0]} vectors for {backbone}, and "
                    f"{source.name} has {len(source.prompt)} for {source.backbone}. Use the same "
                    "model.name and model.prefix_length."
                )

    def before_tuning(self, context: StageContext) -> Records:
        sources = self._given or list(self._train_source_prompts(context))
        tuning = self._tuning(context, PromptMixture)
        prompts = torch.stack([source.prompt for source in sources])
        tuning.sources = prompts.to(tuning.prompt_embeddings.device)
        tuning.prompt_embeddings.data.copy_(prompts[0])
        record = {
            "sources": [source.name for source in sources],
            "steps": sum(source.steps for source in sources),
            "tokens": sum(source.tokens for source in sources),
        }
        return dict.fromkeys(context.corpora, record)

    def _train_source_prompts(self, context: StageContext) -> Iterator[_SourcePrompt]:
        """Trains one on each domain of each task. They share the steps evenly."""
        model = context.model
        budget = self._first_phase_steps(context)
        domains = [
            (task, domain)
            for task, corpus in context.corpora.items()
            for domain in dict.fromkeys(row.domain for row in corpus.train)
        ]
        for index, (task, domain) in enumerate(domains):
            corpus = context.corpora[task]
            train = [row for row in corpus.train if row.domain == domain]
            validation = [row for row in corpus.validation if row.domain == domain]
            source_model = PromptedModel.from_pretrained(
                model.backbone,
                {task: model.specs[task]},
                tuning="prompt",
                prefix_length=model.tuning.length,
                closed_form_head=task in model.tasks_with_readouts,
                seed=model.tuning.seed,  # one start for all, so that their slots correspond
            )
            cost = self._train(
                context,
                f"source_prompt_{index + 1}",
                source_model,
                [head_stage(context.stages)],
                {task: replace(corpus, train=train, validation=validation or corpus.validation)},
                steps=len(range(index, budget, len(domains))),
            )
            prompt = source_model.tuning.prefix().detach()
            yield _SourcePrompt(domain, model.backbone.name, prompt, **cost)


def _prompt_of(run: str | os.PathLike[str]) -> _SourcePrompt:
    folder = RunFolder(run)
    manifest = current_manifest(folder)
    if not folder.has(WEIGHTS):
        raise RunError(f"{folder.path} has no model yet. Finish that run first.")
    if manifest.get("tuning") not in ("prompt", "split_prefix"):
        raise ConfigError(f"{folder.path} is no source for ATTEMPT. Train one with method=prompt.")
    prompt = folder.read_weights(WEIGHTS)["tuning.prompt_embeddings"]
    return _SourcePrompt(os.fspath(run), manifest["backbone"]["name"], prompt)
