"""The five terms that pull domain-invariant (DI) and domain-specific (DS) features apart."""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor

from arpo._component import Component
from arpo.errors import require
from arpo.estimators import (
    HSIC,
    IndependenceTest,
    in_groups_of,
)
from arpo.losses._adaptive_hsic import AdaptiveHSIC
from arpo.losses._contrastive import ContrastiveLoss
from arpo.losses._geometry import alignment_among, orthogonality, spectral_penalty, uniformity
from arpo.losses._measures import Measure, build_measure, check_measure

_ROWS_WITHOUT_POOLING = 4  # that a label needs, to be measured alone


class TermWeights(NamedTuple):
    """The lambdas of Eq. 5. The defaults are the paper's.

    Example:
        >>> TermWeights(contrastive=0).invariant
        0.5
    """

    invariant: float = 0.5
    specific: float = 0.5
    orthogonality: float = 0.1
    contrastive: float = 0.2
    conditional: float = 0.05


class _Batch(NamedTuple):
    di: Tensor
    ds: Tensor
    labels: Tensor
    domains: Tensor | None  # None if there is only one domain
    prefixes: tuple[Tensor, Tensor] | None


class Disentanglement(Component):
    """The loss of Eq. 5, on domain-invariant (DI) and domain-specific (DS) features of each row.

    With I a measure of dependence, the terms are:

    - invariant: I(DI; domain | label) - beta_invariant * I(DI; label)
    - specific: beta_specific * I(DS; label) - I(DS; domain)
    - orthogonality: the overlap of the two prefixes, plus `AdaptiveHSIC(DI, DS)`
    - contrastive: DI gathers by label across domains, and DS gathers by domain
    - conditional: I(DI; DS | label)

    The appendix adds three, which are off unless they are given a weight.

    With one domain, the parts that need a second are left out. Critics train themselves, so
    nothing here belongs in the caller's optimiser. Only critics need `width` and `labels`, and a
    `Trainer` fills in all the sizes itself.

    Args:
        width: The number of DI features, and of DS features unless `specific_width` is given.
        labels: The number of classes.
        domains: The number of domains.
        weights: A term of weight 0 is not computed.
        beta_invariant: How much the invariant term rewards DI for holding the label.
        beta_specific: How much the specific term penalises DS for holding the label.
        minimize_with: The measure for dependence that is pushed down: the name of an independence
            penalty or MI estimator, a dict of such a "name" and its options, a built penalty, or
            a function that builds an estimator from `dim_x`, `dim_y`, `dim_given` and `seed`.
            "hsic" is unbiased and normalised, unless its options say otherwise.
        maximize_with: The same, for dependence that is pushed up.
        condition_with: The same, for the conditional term. It cannot be MMD or CORAL.
        contrastive: The contrastive loss. DI and DS each get a copy.
        seed: For the critics.
        specific_width: The number of DS features.
        spectral: The weight of `spectral_penalty` on DI and on DS (Eq. 41).
        alignment: The weight of the mean squared distance between positives (Eq. 92). They are
            rows of one label and two domains in DI, and rows of one domain in DS.
        uniformity: The weight of `uniformity` on DI and on DS (Eq. 93).
        small_labels: Whether a label with only 2 or 3 rows in the batch counts in the measures that
            are taken within labels. Without it they vanish where there are many labels.

    Example:
        >>> di, ds = torch.randn(2, 32, 8)
        >>> terms = Disentanglement(8, labels=2, domains=2)
        >>> list(terms(di, ds, torch.arange(32) % 2, torch.arange(32) // 16))
        ['invariant', 'specific', 'orthogonality', 'contrastive', 'conditional']
    """

    def __init__(
        self,
        width: int = 0,
        labels: int = 0,
        domains: int = 2,
        *,
        weights: TermWeights = TermWeights(),  # noqa: B008 (immutable)
        beta_invariant: float = 0.1,
        beta_specific: float = 0.5,
        minimize_with: Measure = "hsic",
        maximize_with: Measure = "hsic",
        condition_with: Measure = "hsic",
        contrastive: ContrastiveLoss | None = None,
        seed: int = 0,
        specific_width: int | None = None,
        spectral: float = 0.0,
        alignment: float = 0.0,
        uniformity: float = 0.0,
        small_labels: bool = True,
    ) -> None:
        self.spectral = spectral
        self.alignment = alignment
        self.uniformity = uniformity
        self.small_labels = small_labels
        self.weights = weights
        self.beta_invariant = beta_invariant
        self.beta_specific = beta_specific
        require(
            all(weight >= 0 for weight in self.lambdas.values()),
            f"Weights cannot be negative, got {self.lambdas}.",
        )
        check_measure("minimize_with", minimize_with)
        check_measure("maximize_with", maximize_with)
        check_measure("condition_with", condition_with, between_features=weights.conditional > 0)
        self._has_domains = domains > 1
        ds_width = specific_width if specific_width else width
        if contrastive is None:
            contrastive = ContrastiveLoss()
        # The parts that may hold state. Their names are the keys of `state_dict`.
        self._parts: dict[str, Any] = {
            "di_domain": build_measure(minimize_with, width, domains, dim_given=labels, seed=seed),
            "di_label": build_measure(maximize_with, width, labels, seed=seed + 1),
            "ds_domain": build_measure(maximize_with, ds_width, domains, seed=seed + 2),
            "ds_label": build_measure(minimize_with, ds_width, labels, seed=seed + 3),
            "di_ds_given_label": build_measure(
                condition_with, width, ds_width, dim_given=labels, seed=seed + 4
            ),
            "di_ds": AdaptiveHSIC(),
            "di_pairs": copy.deepcopy(contrastive),
            "ds_pairs": copy.deepcopy(contrastive),
        }

    @property
    def lambdas(self) -> dict[str, float]:
        """Every term's weight by its name: those of `weights`, and the appendix's three."""
        return {
            **self.weights._asdict(),
            "spectral": self.spectral,
            "alignment": self.alignment,
            "uniformity": self.uniformity,
        }

    def __call__(
        self,
        z_invariant: Tensor,
        z_specific: Tensor,
        labels: Tensor,
        domains: Tensor,
        prefixes: tuple[Tensor, Tensor] | None = None,
    ) -> dict[str, Tensor]:
        """Returns each weighted term by name.

        Args:
            z_invariant: The (n, width) DI features.
            z_specific: The (n, specific_width) DS features.
            labels: (n,) integers.
            domains: (n,) integers.
            prefixes: The DI and DS prompt vectors, where the model has them.
        """
        batch = _Batch(
            di=z_invariant,
            ds=z_specific,
            labels=labels,
            domains=domains if self._has_domains else None,
            prefixes=prefixes,
        )
        formulas = {
            "invariant": self._invariant_term,
            "specific": self._specific_term,
            "orthogonality": self._orthogonality_term,
            "contrastive": self._contrastive_term,
            "conditional": self._conditional_term,
            "spectral": self._spectral_term,
            "alignment": self._alignment_term,
            "uniformity": self._uniformity_term,
        }
        return {
            name: weight * formulas[name](batch) for name, weight in self.lambdas.items() if weight
        }

    @staticmethod
    def test(
        z_invariant: Tensor, z_specific: Tensor, labels: Tensor, domains: Tensor, **options: Any
    ) -> dict[str, IndependenceTest]:
        """Tests, within each label, whether DI is independent of the "domain" and of "specific".

        The statistic is unbiased, normalised HSIC. `options` are those of its `test`, such as
        `method="wild"`. With one domain, the first test is left out.
        """
        hsic = HSIC(unbiased=True, normalize=True)
        tests = {}
        if len(domains.unique()) > 1:
            tests["domain"] = hsic.test(z_invariant, domains, given=labels, **options)
        tests["specific"] = hsic.test(z_invariant, z_specific, given=labels, **options)
        return tests

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts.items():
            part.load_state_dict(state[name])

    def _within_labels(self, part: str, x: Tensor, y: Tensor, labels: Tensor) -> Tensor:
        if self.small_labels:
            return self._parts[part](x, y, labels)
        kept = in_groups_of(labels, _ROWS_WITHOUT_POOLING)
        return self._parts[part](x[kept], y[kept], labels[kept])

    def _invariant_term(self, batch: _Batch) -> Tensor:
        with_domain: Tensor | float = 0.0
        if batch.domains is not None:
            with_domain = self._within_labels("di_domain", batch.di, batch.domains, batch.labels)
        with_label = self._parts["di_label"](batch.di, batch.labels)
        return with_domain - self.beta_invariant * with_label

    def _specific_term(self, batch: _Batch) -> Tensor:
        term = self.beta_specific * self._parts["ds_label"](batch.ds, batch.labels)
        if batch.domains is not None:
            term = term - self._parts["ds_domain"](batch.ds, batch.domains)
        return term

    def _orthogonality_term(self, batch: _Batch) -> Tensor:
        term = self._parts["di_ds"](batch.di, batch.ds)
        if batch.prefixes:
            di_prefix, ds_prefix = batch.prefixes
            term = term + orthogonality(di_prefix, ds_prefix)
        return term

    def _contrastive_term(self, batch: _Batch) -> Tensor:
        term = self._parts["di_pairs"](batch.di, batch.labels, batch.domains)
        if batch.domains is not None:
            term = term + self._parts["ds_pairs"](batch.ds, batch.domains)
        return term

    def _conditional_term(self, batch: _Batch) -> Tensor:
        return self._within_labels("di_ds_given_label", batch.di, batch.ds, batch.labels)

    def _spectral_term(self, batch: _Batch) -> Tensor:
        return spectral_penalty(batch.di) + spectral_penalty(batch.ds)

    def _alignment_term(self, batch: _Batch) -> Tensor:
        term = alignment_among(batch.di, _positive_pairs(batch.labels, across=batch.domains))
        if batch.domains is not None:
            term = term + alignment_among(batch.ds, _positive_pairs(batch.domains))
        return term

    def _uniformity_term(self, batch: _Batch) -> Tensor:
        return uniformity(batch.di) + uniformity(batch.ds)


def _positive_pairs(groups: Tensor, across: Tensor | None = None) -> Tensor:
    """Returns an (n, n) mask of the pairs of two rows in one group that differ in `across`."""
    if across is None:
        across = torch.arange(len(groups), device=groups.device)
    return (groups[:, None] == groups) & (across[:, None] != across)
