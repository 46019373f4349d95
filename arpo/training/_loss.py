"""total = task(clean) + disentangle + gate * alpha * (task(perturbed) + pair)."""

import functools
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from arpo.data import Corpus
from arpo.errors import require
from arpo.evaluation import Predictor
from arpo.losses import Disentanglement, pair_loss
from arpo.optim import ProcessGroup
from arpo.perturb import Strategy
from arpo.training._arguments import TrainingArguments
from arpo.types import Batch, Example, ModelOutput

Terms = dict[str, Tensor]


class CleanPass(NamedTuple):
    """After the backward pass, `embeddings` has a gradient, which attacks reuse."""

    examples: list[Example]
    batch: Batch
    embeddings: Tensor
    logits: Tensor


@dataclass
class StepBatch:
    """What a stage's loss is given. The model runs only if `output` is read."""

    rows: list[Example]
    unlabelled: list[Example]
    batch: Batch
    embeddings: Tensor
    _forward: Callable[[Batch, Tensor], ModelOutput]

    @functools.cached_property
    def output(self) -> ModelOutput:
        return self._forward(self.batch, self.embeddings)


@dataclass(frozen=True)
class TaskLoss:
    """The terms of one task's loss, on this process's share of a batch.

    Where the model is cut in two, the lower half's states take the place of the embeddings, so an
    attack aims at them. A stage's loss is always given the embeddings themselves.
    """

    predictor: Predictor
    corpus: Corpus
    disentanglement: Disentanglement | None
    strategy: Strategy
    args: TrainingArguments
    autocast: Callable[[], torch.autocast]
    stage_losses: Sequence[Callable[[StepBatch], Terms]] = ()

    def clean(
        self, examples: list[Example], unlabelled: list[Example], ramp: float
    ) -> tuple[Terms, CleanPass | None]:
        task, batch = self.predictor.task, self.predictor.task.encode(examples)
        embeddings = self._inputs(batch).requires_grad_()
        embeddings.retain_grad()
        step, more = StepBatch(examples, unlabelled, batch, embeddings, self._forward), Terms()
        for stage_loss in self.stage_losses:
            with self.autocast():
                more |= stage_loss(step)
        if "task" in more:
            require(
                not (len(self.strategy) or self.disentanglement),
                "A stage replaces the task's loss, so there can be no operator or disentanglement.",
            )
            return more, None
        out = step.output
        terms = {"task": task.losses(out.logits, batch).mean()} | more
        if self.disentanglement is not None:
            columns = [self._columns(out, batch, examples)]
            if unlabelled:
                extra = task.encode(unlabelled)
                columns.append(self._columns(self._forward(extra), extra, unlabelled))
            di, ds, labels, domains = map(torch.cat, zip(*columns, strict=True))
            tuning = self.predictor.model.tuning
            prefixes = tuning.split(tuning.prefix()) if tuning.length else None
            parts = self.disentanglement(di, ds, labels, domains, prefixes)
            terms |= {name: ramp * value for name, value in parts.items()}
        return terms, CleanPass(examples, batch, embeddings, out.logits.detach())

    def perturbed(self, clean: CleanPass, seed: int, loss_scale: float) -> Terms:
        """`loss_scale` is what the clean loss was multiplied by before its backward pass."""
        task, gradient = self.predictor.task, clean.embeddings.grad
        assert gradient is not None
        aimed = any(operator.choose == "salient" for operator in self.strategy.text_operators)
        saliency = task.word_scores(clean.examples, gradient.norm(dim=-1)) if aimed else None
        edited = self.strategy.edit(
            clean.examples, seed=seed, loss=self._row_losses, saliency=saliency
        )
        start = clean if edited == clean.examples else None
        batch = start.batch if start else task.encode(edited)
        if self.args.reach and any(
            own.follows_gradient for own in self.strategy.embedding_operators
        ):
            start = start or self._slope_pass(edited, batch, loss_scale)
            attacked = self._attacked(batch, start, seed, loss_scale)
            attacked = self._shortened(attacked, start, self.args.reach, loss_scale)
        else:
            attacked = self._attacked(batch, start, seed, loss_scale)
        out = self._forward(batch, attacked)
        terms = {"perturbed": task.losses(out.logits, batch).mean()}
        if self.args.pair_weight and out.z_specific is not None:
            # An operator may make up a domain, so its number must come from its name.
            names = [zlib.crc32(row.domain.encode(errors="replace")) for row in edited]
            domains = ProcessGroup().gather(batch.owner.new_tensor(names))
            if len(domains.unique()) > 1:
                terms["pair"] = self.args.pair_weight * pair_loss(
                    ProcessGroup().gather(out.z_specific), domains
                )
        return terms

    def lambdas(self, ramp: float, gate: float) -> dict[str, float]:
        """What a step multiplies each term by."""
        weights = self.disentanglement.weights._asdict() if self.disentanglement else {}
        perturbed = gate * self.args.alpha
        attacked = {"perturbed": perturbed, "pair": perturbed * self.args.pair_weight}
        return {name: ramp * weight for name, weight in weights.items()} | attacked

    def _slope_pass(self, examples: list[Example], batch: Batch, loss_scale: float) -> CleanPass:
        """For edited rows, whose gradient is not the clean one. It trains nothing."""
        embeddings = self._inputs(batch).detach().requires_grad_()
        logits = self._forward(batch, embeddings).logits
        loss = loss_scale * self.predictor.task.losses(logits, batch).mean()
        loss.backward(inputs=[embeddings])
        return CleanPass(examples, batch, embeddings, logits.detach())

    def _attacked(
        self, batch: Batch, start: CleanPass | None, seed: int, loss_scale: float
    ) -> Tensor:
        task = self.predictor.task
        return self.strategy.attack(
            self._inputs(batch),
            lambda moved: (
                loss_scale * task.losses(self._forward(batch, moved).logits, batch).mean()
            ),
            mask=batch.editable,
            gradient=start.embeddings.grad if start else None,
            seed=seed,
        )

    def _shortened(
        self, attacked: Tensor, start: CleanPass, reach: float, loss_scale: float
    ) -> Tensor:
        """A model that cannot withstand the whole radius would learn to ignore its input."""
        batch, gradient = start.batch, start.embeddings.grad
        assert gradient is not None
        embeddings = self._inputs(batch)
        allowed = reach * self.predictor.task.headroom(start.logits, batch)
        offset = attacked - embeddings
        by_sequence = (gradient * offset.detach()).sum((1, 2)) * len(allowed) / loss_scale
        rise = torch.zeros_like(allowed).index_add(0, batch.owner, by_sequence)
        share = torch.where(rise > allowed, allowed / rise, 1.0)
        return embeddings + share[batch.owner, None, None] * offset

    @property
    def _reads_lower_states(self) -> bool:
        model = self.predictor.model
        return bool(model.halves and model.tuning.frozen_layers and not self.stage_losses)

    def _inputs(self, batch: Batch) -> Tensor:
        model = self.predictor.model
        return model.lower_states(batch) if self._reads_lower_states else model.embed(batch)

    def _forward(self, batch: Batch, embeddings: Tensor | None = None) -> ModelOutput:
        with self.autocast():
            if embeddings is not None and self._reads_lower_states:
                return self.predictor.from_lower_states(batch, embeddings)
            return self.predictor(batch, embeddings)

    def _columns(self, out: ModelOutput, batch: Batch, examples: Sequence[Example]) -> list[Tensor]:
        """DI, DS, the labels and the domains, over all processes."""
        assert out.z_invariant is not None
        assert out.z_specific is not None
        labels = self.predictor.task.classes_of(out.logits.detach(), batch)
        domains = labels.new_tensor([self.corpus.domains.index(row.domain) for row in examples])
        return list(map(ProcessGroup().gather, (out.z_invariant, out.z_specific, labels, domains)))

    @torch.no_grad()
    def _row_losses(self, examples: list[Example]) -> Tensor:
        batch = self.predictor.task.encode(examples)
        return self.predictor.task.losses(self._forward(batch).logits, batch)
