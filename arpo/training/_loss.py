"""The loss: task(clean) + disentanglement + gate * alpha * (task(perturbed) + pair)."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from arpo.data import Corpus
from arpo.errors import require
from arpo.estimators import AcrossProcesses
from arpo.evaluation import Predictor
from arpo.losses import Disentanglement, pair_loss
from arpo.perturb import Strategy
from arpo.training._arguments import TrainingArguments
from arpo.training._stage import StepBatch, Terms
from arpo.types import Batch, Example, ModelOutput


class CleanPass(NamedTuple):
    """A pass over clean rows. After the backward pass, attacks reuse `embeddings.grad`."""

    examples: list[Example]
    batch: Batch
    embeddings: Tensor
    logits: Tensor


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
        """Returns the terms on clean rows, and the pass that an attack can start from, if any.

        The disentanglement terms are multiplied by `ramp`.
        """
        task = self.predictor.task
        batch = task.encode(examples)
        embeddings = self._inputs(batch).requires_grad_()
        embeddings.retain_grad()
        step = StepBatch(examples, unlabelled, batch, embeddings, self._forward)
        stage_terms: Terms = {}
        for stage_loss in self.stage_losses:
            with self.autocast():
                stage_terms |= stage_loss(step)
        if "task" in stage_terms:
            require(
                not (len(self.strategy) or self.disentanglement),
                "A stage replaces the task's loss, so there can be no operator or disentanglement.",
            )
            return stage_terms, None
        terms = {"task": task.losses(step.output.logits, batch).mean()} | stage_terms
        if self.disentanglement is not None:
            for name, value in self._disentanglement_terms(step).items():
                terms[name] = ramp * value
        return terms, CleanPass(examples, batch, embeddings, step.output.logits.detach())

    def perturbed(self, clean: CleanPass, seed: int, loss_scale: float) -> Terms:
        """Returns the terms on edited and attacked rows. Call it after the clean backward pass.

        `loss_scale` is what the clean loss was multiplied by before that pass.
        """
        task = self.predictor.task
        edited = self._edited(clean, seed)
        start = clean if edited == clean.examples else None
        batch = start.batch if start else task.encode(edited)
        embeddings = self._inputs(batch)
        operators = self.strategy.embedding_operators
        if self.args.reach and any(operator.follows_gradient for operator in operators):
            if start is None:
                start = self._slope_pass(edited, batch, embeddings, loss_scale)
            attacked = self._attacked(batch, embeddings, start, seed, loss_scale)
            attacked = self._shortened(attacked, embeddings, start, self.args.reach, loss_scale)
        else:
            attacked = self._attacked(batch, embeddings, start, seed, loss_scale)
        out = self._forward(batch, attacked)
        terms = {"perturbed": task.losses(out.logits, batch).mean()}
        if self.args.pair_weight and out.z_specific is not None:
            # An operator may make up a domain, so its number must come from its name.
            names = [zlib.crc32(row.domain.encode(errors="replace")) for row in edited]
            domains = batch.owner.new_tensor(names)
            specific, domains = AcrossProcesses.gather(out.z_specific, domains)
            if len(domains.unique()) > 1:
                terms["pair"] = self.args.pair_weight * pair_loss(specific, domains)
        return terms

    def lambdas(self, ramp: float, gate: float) -> dict[str, float]:
        """Returns what a step multiplies each term by."""
        weights = self.disentanglement.weights._asdict() if self.disentanglement else {}
        lambdas = {name: ramp * weight for name, weight in weights.items()}
        lambdas["perturbed"] = gate * self.args.alpha
        lambdas["pair"] = lambdas["perturbed"] * self.args.pair_weight
        return lambdas

    def _disentanglement_terms(self, step: StepBatch) -> Terms:
        assert self.disentanglement is not None
        columns = [self._columns(step.output, step.batch, step.rows)]
        if step.unlabelled:
            batch = self.predictor.task.encode(step.unlabelled)
            columns.append(self._columns(self._forward(batch), batch, step.unlabelled))
        di, ds, labels, domains = (torch.cat(parts) for parts in zip(*columns, strict=True))
        tuning = self.predictor.model.tuning
        prefixes = tuning.split(tuning.prefix()) if tuning.length else None
        return self.disentanglement(di, ds, labels, domains, prefixes)

    def _edited(self, clean: CleanPass, seed: int) -> list[Example]:
        """Returns the rows after the strategy's text operators."""
        gradient = clean.embeddings.grad
        assert gradient is not None
        saliency = None
        if any(operator.choose == "salient" for operator in self.strategy.text_operators):
            saliency = self.predictor.task.word_scores(clean.examples, gradient.norm(dim=-1))
        return self.strategy.edit(
            clean.examples, seed=seed, loss=self._row_losses, saliency=saliency
        )

    def _slope_pass(
        self, examples: list[Example], batch: Batch, embeddings: Tensor, loss_scale: float
    ) -> CleanPass:
        """Finds the input gradient of edited rows, and leaves the weights' gradients alone."""
        embeddings = embeddings.detach().requires_grad_()
        logits = self._forward(batch, embeddings).logits
        loss = loss_scale * self.predictor.task.losses(logits, batch).mean()
        loss.backward(inputs=[embeddings])
        return CleanPass(examples, batch, embeddings, logits.detach())

    def _attacked(
        self,
        batch: Batch,
        embeddings: Tensor,
        start: CleanPass | None,
        seed: int,
        loss_scale: float,
    ) -> Tensor:
        def loss_at(moved: Tensor) -> Tensor:
            logits = self._forward(batch, moved).logits
            return loss_scale * self.predictor.task.losses(logits, batch).mean()

        gradient = start.embeddings.grad if start else None
        return self.strategy.attack(
            embeddings, loss_at, mask=batch.editable, gradient=gradient, seed=seed
        )

    def _shortened(
        self,
        attacked: Tensor,
        embeddings: Tensor,
        start: CleanPass,
        reach: float,
        loss_scale: float,
    ) -> Tensor:
        """Shrinks each row's attack until, to first order, it uses only `reach` of its margin.

        A model that cannot withstand the whole radius would otherwise learn to ignore its input.
        """
        batch = start.batch
        gradient = start.embeddings.grad
        assert gradient is not None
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
        """Returns DI, DS, the labels and the domains, over all processes."""
        assert out.z_invariant is not None
        assert out.z_specific is not None
        labels = self.predictor.task.classes_of(out.logits.detach(), batch)
        domains = labels.new_tensor([self.corpus.domains.index(row.domain) for row in examples])
        return AcrossProcesses.gather(out.z_invariant, out.z_specific, labels, domains)

    @torch.no_grad()
    def _row_losses(self, examples: list[Example]) -> Tensor:
        batch = self.predictor.task.encode(examples)
        return self.predictor.task.losses(self._forward(batch).logits, batch)
