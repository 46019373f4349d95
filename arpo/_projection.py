"""The head's domain-invariant (DI) map as a scikit-learn transformer."""

import math
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.preprocessing import LabelEncoder
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_is_fitted,
    check_random_state,
    column_or_1d,
    validate_data,
)
from torch import Tensor

from arpo.errors import InputError, ReliabilityWarning, notify, require
from arpo.heads import HeadRecipe, Rows, map_terms
from arpo.losses import Disentanglement

_NEGLIGIBLE_SPREAD = 1e-6  # of the median feature's


class DomainInvariantProjection(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Projects any features to a few that keep the label, and hide the domain within each label.

    This is the DI map of `arpo fit`. It starts as shrunk linear discriminant analysis, and is then
    trained under an HSIC penalty. `transform` is linear, and needs no labels or domains.

    Args:
        n_components: The number of features that come out. None is the number of classes, or half
            of it if there are eight or more and cross-validation finds that enough.
        independence: The weight that keeps the domain out. None cross-validates 0.1, 0.5 and 2.5.
        penalty: The ridge penalty, in units of a feature's variance. None cross-validates it.
        balanced: Whether every (domain, label) group counts the same, whatever its size.
        random_state: The seed, or a `RandomState` to draw it from. None is NumPy's global one.

    Attributes:
        components_: (n_components, n_features). `transform` gives `(X - mean_) @ components_.T`.
        mean_: (n_features,).
        independence_: The weight that was given or chosen.
        penalty_: The penalty that was given or chosen.

    Example:
        >>> features = torch.randn(200, 6).numpy()
        >>> labels = features[:, 0] > 0
        >>> projection = arpo.DomainInvariantProjection(independence=0.5)
        >>> projection.fit_transform(features, labels, domains=["books", "dvd"] * 100).shape
        (200, 2)
    """

    # With metadata routing on, a pipeline or a search passes `domains` here without being told to.
    __metadata_request__fit = {"domains": True}  # noqa: RUF012

    def __init__(
        self,
        n_components: int | None = None,
        *,
        independence: float | None = None,
        penalty: float | None = None,
        balanced: bool = True,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_components = n_components
        self.independence = independence
        self.penalty = penalty
        self.balanced = balanced
        self.random_state = random_state

    def fit(self, X: Any, y: Any, domains: Any = None) -> "DomainInvariantProjection":
        """Learns the projection.

        Args:
            X: (rows, features), as a dense array or a data frame.
            y: Each row's class.
            domains: Each row's domain, or any other group that the features should not reveal.
        """
        X, y = validate_data(self, X, y, dtype=np.float64, ensure_min_samples=2)
        check_classification_targets(y)
        self._check_parameters()
        labels = _numbered(y, "classes")
        rows = Rows(
            features=torch.tensor(np.ascontiguousarray(X)),
            targets=labels,
            labels=labels,
            domains=_numbered(_checked_domains(domains, len(X)), "domains"),
            outputs=int(labels.max()) + 1,
            balanced=self.balanced,
        )
        if len(rows.groups.unique()) == rows.outputs:
            notify(
                "Each class occurs in only one domain, so the label cannot be told apart from the "
                "domain, and nothing is hidden.",
                ReliabilityWarning,
            )

        mean, scale = _mean_and_scale(rows)
        fitted = self._recipe().fit(replace(rows, features=(rows.features - mean) / scale))

        self.mean_ = mean.numpy()
        self.components_ = (fitted.maps.invariant.T / scale).numpy()
        self.independence_ = fitted.record["weight"]
        self.penalty_ = fitted.record["penalty"]
        return self

    def transform(self, X: Any) -> NDArray[Any]:
        """Returns the (rows, n_components) features, in float32 if X is."""
        check_is_fitted(self, "components_")
        X = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        return ((X - self.mean_) @ self.components_.T).astype(X.dtype, copy=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        """The number of names that `get_feature_names_out` gives."""
        return len(self.components_)

    def _check_parameters(self) -> None:
        width = self.n_components
        require(
            width is None or (isinstance(width, Integral) and 1 <= width <= self.n_features_in_),
            f"n_components must be a whole number from 1 to n_features={self.n_features_in_}, "
            f"got {width!r}.",
        )
        weight = self.independence
        require(
            weight is None or (isinstance(weight, Real) and 0 <= weight < math.inf),
            f"independence must be a number of at least 0, got {weight!r}.",
        )
        penalty = self.penalty
        require(
            penalty is None or (isinstance(penalty, Real) and 0 < penalty < math.inf),
            f"penalty must be a number above 0, got {penalty!r}.",
        )

    def _recipe(self) -> HeadRecipe:
        if isinstance(self.random_state, Integral):
            seed = int(self.random_state)
        else:
            seed = check_random_state(self.random_state).randint(np.iinfo(np.int32).max)
        return HeadRecipe(
            penalty=self.penalty,
            build_terms=map_terms(Disentanglement(), seed),
            weight=self.independence,
            width=self.n_components,
            balanced=self.balanced,
            seed=seed,
        )


def _mean_and_scale(rows: Rows) -> tuple[Tensor, Tensor]:
    """Returns what gives each feature the same variance, and a row the mean length 1.

    A feature that hardly varies gets an infinite scale, and so no weight. Some encoders have such
    dead features, and scaling them up would magnify any rounding error in a later input.
    """
    shifted = rows.features - rows.features[0]  # a constant feature becomes exactly 0
    offset = rows.weights @ shifted
    spread = (rows.weights @ (shifted - offset).square()).sqrt()
    require(bool(spread.any()), "Every feature is constant.")
    is_dead = spread < _NEGLIGIBLE_SPREAD * spread[spread > 0].median()
    scale = spread.masked_fill(is_dead, math.inf) * math.sqrt(len(spread))
    return rows.features[0] + offset, scale


def _checked_domains(domains: Any, rows: int) -> NDArray[Any]:
    require(
        domains is not None,
        "fit needs each row's domain, as in fit(X, y, domains=...). In a Pipeline, put the step's "
        "name first, as in fit(X, y, domaininvariantprojection__domains=...).",
    )
    # As objects, so that NumPy does not turn a NaN among texts into "nan".
    column = column_or_1d(np.asarray(domains, object))
    require(len(column) == rows, f"Got {rows} rows and {len(column)} domains.")
    for domain in column:
        is_number = isinstance(domain, Real | np.bool_) and math.isfinite(domain)
        if not (is_number or isinstance(domain, str)):
            raise InputError(f"Every row's domain must be a name or a number, got {domain!r}.")
    return column


def _numbered(values: NDArray[Any], what: str) -> Tensor:
    """Returns each value's place among the distinct ones, of which there must be two or more."""
    encoder = LabelEncoder().fit(values)
    require(len(encoder.classes_) > 1, f"fit needs two {what} or more, got only {values[0]}.")
    return torch.tensor(encoder.transform(values))
