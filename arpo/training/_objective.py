"""total = task(clean) + disentangle + gate * alpha * (task(perturbed) + pair)."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from arpo.data._corpus import Corpus
from arpo.evaluation._predictor import Predictor
from arpo.losses import Disentanglement, pair_loss
from arpo.perturb import Strategy
from arpo.training._team import Team
from arpo.types import Batch, Example, ModelOutput

Terms = dict[str, Tensor]


class CleanPass(NamedTuple):
    """After the backward pass, `embeddings` has a gradient, which attacks reuse."""

    examples: list[Example]
    batch: Batch
    embeddings: Tensor


@dataclass(frozen=True)
class Objective:
    """The terms of one task's loss, on this process's share of a batch."""

    predictor: Predictor
    corpus: Corpus
    disentanglement: Disentanglement | None
    strategy: Strategy
    pair_weight: float
    autocast: torch.dtype | None
    team: Team

    def clean(
        self, examples: list[Example], unlabelled: list[Example], ramp: float
    ) -> tuple[Terms, CleanPass]:
        task, batch = self.predictor.task, self.predictor.task.encode(examples)
        embeddings = self.predictor.model.embed(batch).requires_grad_()
        embeddings.retain_grad()
        out = self._forward(batch, embeddings)
        terms = {"task": task.losses(out.logits, batch).mean()}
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
        return terms, CleanPass(examples, batch, embeddings)

    def perturbed(self, clean: CleanPass, seed: int, loss_scale: float) -> Terms:
        task, gradient = self.predictor.task, clean.embeddings.grad
        assert gradient is not None
        aimed = any(operator.choose == "salient" for operator in self.strategy.text_operators)
        saliency = task.word_scores(clean.examples, gradient.norm(dim=-1)) if aimed else None
        edited = self.strategy.edit(
            clean.examples, seed=seed, loss=self._row_losses, saliency=saliency
        )
        unchanged = edited == clean.examples
        batch = clean.batch if unchanged else task.encode(edited)
        embeddings = self.strategy.attack(
            self.predictor.model.embed(batch),
            lambda moved: (
                loss_scale * task.losses(self._forward(batch, moved).logits, batch).mean()
            ),
            mask=batch.editable,
            gradient=gradient if unchanged else None,
            seed=seed,
        )
        out = self._forward(batch, embeddings)
        terms = {"perturbed": task.losses(out.logits, batch).mean()}
        if self.pair_weight and out.z_specific is not None:
            # An operator may make up a domain, so its number must come from its name.
            names = [zlib.crc32(row.domain.encode(errors="replace")) for row in edited]
            domains = self.team.gather(batch.owner.new_tensor(names))
            if len(domains.unique()) > 1:
                terms["pair"] = self.pair_weight * pair_loss(
                    self.team.gather(out.z_specific), domains
                )
        return terms

    def _forward(self, batch: Batch, embeddings: Tensor | None = None) -> ModelOutput:
        device = self.predictor.model.device.type
        with torch.autocast(device, self.autocast, enabled=self.autocast is not None):
            return self.predictor(batch, embeddings)

    def _columns(self, out: ModelOutput, batch: Batch, examples: Sequence[Example]) -> list[Tensor]:
        """DI, DS, the labels and the domains, over all processes."""
        assert out.z_invariant is not None
        assert out.z_specific is not None
        labels = self.predictor.task.classes_of(out.logits.detach(), batch)
        domains = labels.new_tensor([self.corpus.domains.index(row.domain) for row in examples])
        return list(map(self.team.gather, (out.z_invariant, out.z_specific, labels, domains)))

    @torch.no_grad()
    def _row_losses(self, examples: list[Example]) -> Tensor:
        batch = self.predictor.task.encode(examples)
        return self.predictor.task.losses(self._forward(batch).logits, batch)
