"""total = task(clean) + disentangle + gate * alpha * (task(perturbed) + pair)."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from arpo.data._corpus import Corpus
from arpo.data._sampler import batches
from arpo.errors import TrainingError, notify
from arpo.gate import Gate
from arpo.losses import Disentanglement, pair_loss
from arpo.models._prompted import PromptedModel
from arpo.perturb import Strategy
from arpo.tasks._classification import Classification
from arpo.types import Batch, Example, ModelOutput

_MOST_BAD_STEPS = 10


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    lr: float
    head_lr: float
    weight_decay: float
    warmup: float  # the share of the steps over which the learning rate rises
    ramp: float  # the same for the disentanglement terms
    balanced: bool
    seed: int

    def lr_factor(self, step: int) -> float:
        rising = (step + 1) / max(1.0, self.warmup * self.steps)
        return min(1.0, rising, (self.steps - step) / max(1.0, (1 - self.warmup) * self.steps))

    def ramp_factor(self, step: int) -> float:
        return min(1.0, (step + 1) / max(1.0, self.ramp * self.steps))


@dataclass(frozen=True)
class Adversary:
    """When to perturb, how, and how much it counts."""

    gate: Gate
    strategy: Strategy
    alpha: float
    pair_weight: float


@dataclass
class Trainer:
    model: PromptedModel
    task: Classification
    corpus: Corpus
    schedule: Schedule
    disentanglement: Disentanglement | None
    adversary: Adversary

    def train(self, on_step: Callable[[int], None]) -> dict[str, Any]:
        """Returns the history: each step's terms, the gate's events, and the relative cost."""
        schedule, model = self.schedule, self.model
        groups = [
            (list(model.tuning.parameters()), schedule.lr),
            (model.head_parameters(), schedule.head_lr),
        ]
        optimiser = torch.optim.AdamW(
            [{"params": p, "lr": lr} for p, lr in groups], weight_decay=schedule.weight_decay
        )
        stream = batches(
            self.corpus.train, schedule.batch_size, balanced=schedule.balanced, seed=schedule.seed
        )
        history, faults, in_a_row = [], Counter[str](), 0
        self._clean_tokens, tokens_before = 0.0, model.tokens_seen
        for step in range(schedule.steps):
            on_step(step)
            optimiser.zero_grad()
            with torch.enable_grad():
                terms = self._accumulate_gradients(next(stream), step)
            norm = torch.nn.utils.clip_grad_norm_(
                [weight for weights, _ in groups for weight in weights], 1.0
            )
            bad = [
                name
                for name, value in (terms | {"gradient": float(norm)}).items()
                if not math.isfinite(value)
            ]
            history.append(
                {name: round(value, 5) for name, value in terms.items() if name not in bad}
            )
            faults.update(bad[:1])
            in_a_row = in_a_row + 1 if bad else 0
            if in_a_row == _MOST_BAD_STEPS:
                raise TrainingError(
                    f"The {bad[0]} term was not finite for {in_a_row} steps in a row, up to step "
                    f"{step + 1}. Lower train.lr, or that term's weight."
                )
            if not bad:
                for group, (_, lr) in zip(optimiser.param_groups, groups, strict=True):
                    group["lr"] = lr * schedule.lr_factor(step)
                optimiser.step()
        on_step(schedule.steps)
        for name, count in faults.items():
            notify(f"Skipped {count} step(s) in which the {name} term was not finite.")
        return {
            "cost": (model.tokens_seen - tokens_before) / self._clean_tokens,
            "gate": [event._asdict() for event in self.adversary.gate.events],
            "steps": history,
        }

    def _accumulate_gradients(self, examples: list[Example], step: int) -> dict[str, float]:
        batch, before = self.task.encode(examples), self.model.tokens_seen
        embeddings = self.model.embed(batch).detach().requires_grad_()
        out = self.model(batch, embeddings)
        self._clean_tokens += self.model.tokens_seen - before
        terms = {"task": self.task.losses(out.logits, batch).mean()}
        weight = self._gate_weight(terms["task"])
        terms |= self._disentangling_terms(out, examples, batch, step)
        torch.stack(list(terms.values())).sum().backward()
        if weight and embeddings.grad is not None:
            # The clean backward pass has left a gradient at the embeddings, which attacks reuse.
            perturbed = self._perturbed_terms(examples, batch, embeddings.grad, step)
            (weight * self.adversary.alpha * torch.stack(list(perturbed.values())).sum()).backward()
            terms |= perturbed
        return {name: float(value.detach()) for name, value in terms.items()} | {"gate": weight}

    def _gate_weight(self, task_loss: Tensor) -> float:
        if not (self.adversary.alpha and len(self.adversary.strategy)):
            return 0.0
        # At the head, the gradient costs no pass through the backbone.
        parts = torch.autograd.grad(
            task_loss, self.model.head_parameters(), retain_graph=True, materialize_grads=True
        )
        return self.adversary.gate.update(task_loss, torch.cat([part.flatten() for part in parts]))

    def _disentangling_terms(
        self, out: ModelOutput, examples: Sequence[Example], batch: Batch, step: int
    ) -> dict[str, Tensor]:
        if self.disentanglement is None or out.z_invariant is None or out.z_specific is None:
            return {}
        prefixes = self.model.tuning.split(self.model.tuning.prefix())
        terms = self.disentanglement(
            out.z_invariant, out.z_specific, batch.labels, self._domain_ids(examples), prefixes
        )
        return {name: self.schedule.ramp_factor(step) * value for name, value in terms.items()}

    def _perturbed_terms(
        self, examples: list[Example], batch: Batch, gradient: Tensor, step: int
    ) -> dict[str, Tensor]:
        strategy, seed = self.adversary.strategy, self.schedule.seed * 1_000_003 + step
        aimed = any(operator.choose == "salient" for operator in strategy.text_operators)
        saliency = self.task.word_scores(examples, gradient.norm(dim=-1)) if aimed else None
        edited = strategy.edit(examples, seed=seed, loss=self._row_losses, saliency=saliency)
        unchanged = edited == examples
        batch = batch if unchanged else self.task.encode(edited)
        embeddings = strategy.attack(
            self.model.embed(batch),
            lambda moved: self.task.losses(self.model(batch, moved).logits, batch).mean(),
            mask=batch.editable,
            gradient=gradient if unchanged else None,
            seed=seed,
        )
        out = self.model(batch, embeddings)
        terms = {"perturbed": self.task.losses(out.logits, batch).mean()}
        if (
            self.adversary.pair_weight
            and out.z_specific is not None
            and len({row.domain for row in edited}) > 1
        ):
            terms["pair"] = self.adversary.pair_weight * pair_loss(
                out.z_specific, self._domain_ids(edited)
            )
        return terms

    @torch.no_grad()
    def _row_losses(self, examples: list[Example]) -> Tensor:
        batch = self.task.encode(examples)
        return self.task.losses(self.model(batch).logits, batch)

    def _domain_ids(self, examples: Sequence[Example]) -> Tensor:
        """The sources in order, and then any domain that an operator has made up."""
        names = list(dict.fromkeys([*self.corpus.domains, *(row.domain for row in examples)]))
        return torch.tensor([names.index(row.domain) for row in examples], device=self.model.device)
