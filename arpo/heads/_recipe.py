"""`HeadRecipe`: chooses a head's settings, fits it and calibrates it."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from torch import Tensor

from arpo.heads._cross_validation import CrossValidation, Trial, last_near_the_best
from arpo.heads._maps import BuildTerms, Maps, plain_maps, split_maps, usual_width
from arpo.heads._ridge import Ridge
from arpo.heads._rows import Rows
from arpo.heads._scaling import calibrated
from arpo.heads._self_training import adapt_scores, anchor_scale, with_guesses

_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
_USUAL_PENALTY = 1.0
_WEIGHTS = (0.1, 0.5, 2.5)
_USUAL_WEIGHT = 0.5
_NARROWEST_TO_HALVE = 8


class FittedHead(NamedTuple):
    """What `HeadRecipe.fit` gives.

    Attributes:
        maps: From features to logits.
        record: The settings that were chosen, and every trial.
        out_of_fold: The rows, with the calibrated logits of a head that had not seen them as their
            features. For classes, those are the evidence alone, with no shares.
    """

    maps: Maps
    record: dict[str, Any]
    out_of_fold: Rows


@dataclass(frozen=True)
class HeadRecipe:
    """How a head is fitted. What is None is searched for, or without `search` takes a usual value.

    Attributes:
        penalty: Of the ridge fit, in units of a feature's variance.
        build_terms: Builds the independence terms. None leaves the features unsplit.
        weight: Of the terms that keep the domain out of DI.
        width: Of DI.
        balanced: Whether every (domain, label) group counts the same.
        names: Whether the labels' names are a prior on the classes' means.
    """

    penalty: float | None = None
    build_terms: BuildTerms | None = None
    weight: float | None = None
    width: int | None = None
    search: bool = True
    balanced: bool = True
    seed: int = 0
    names: bool = False

    @property
    def settled_penalty(self) -> float:
        return _USUAL_PENALTY if self.penalty is None else self.penalty

    def fit(self, rows: Rows, shares: Tensor | None = None) -> FittedHead:
        """Fits a calibrated head. Its logits include `shares`, or else those of `rows.weights`."""
        trials: list[dict[str, Any]] = []
        folds = CrossValidation(rows, self.seed, by_domain=True)
        chosen, trial = self._choose_penalty(folds, trials)
        if self._splits(rows):
            chosen = chosen._choose_terms(rows, trials)
        ridge = Ridge(rows)
        maps = chosen._maps(rows, ridge)
        scored = replace(folds.rows, features=trial.logits, names=None)
        head, out_of_fold = calibrated(maps.head, scored, shares)
        record = chosen._settings() | {
            "name_rows": round(ridge.name_rows, 1),
            "held_out": "domains" if folds.by_domain else "rows",
            "trials": trials,
        }
        return FittedHead(replace(maps, head=head), record, out_of_fold)

    def self_train(self, rows: Rows, unlabelled: Tensor, domains: Tensor) -> Maps:
        """Fits a head for the domain and the label shares of the `unlabelled` features."""
        penalty = self.settled_penalty
        scale = anchor_scale(rows, unlabelled, penalty)
        rows_and_guesses, ridge = with_guesses(rows, unlabelled, domains, penalty, scale)
        maps = self._maps(rows_and_guesses, ridge)
        adapted = adapt_scores(maps(rows.features), rows, maps(unlabelled), scale)
        return replace(maps, head=maps.head.then(adapted))

    def _splits(self, rows: Rows) -> bool:
        return self.build_terms is not None and len(rows.domains.unique()) > 1

    def _maps(self, rows: Rows, ridge: Ridge) -> Maps:
        penalty = self.settled_penalty
        if self.build_terms is None or not self._splits(rows):
            return plain_maps(ridge, penalty)
        return split_maps(
            rows,
            ridge,
            self.build_terms,
            penalty=penalty,
            weight=_USUAL_WEIGHT if self.weight is None else self.weight,
            width=self.width or usual_width(rows.outputs),
            seed=self.seed,
        )

    def _choose_penalty(
        self, folds: CrossValidation, trials: list[dict[str, Any]]
    ) -> tuple["HeadRecipe", Trial]:
        """Takes the strongest penalty that is within half a standard error of the best."""
        penalties = self._options(self.penalty, _PENALTIES, _USUAL_PENALTY)
        plain = (HeadRecipe(penalty, seed=self.seed) for penalty in penalties)
        results = [recipe._try(folds, trials) for recipe in plain]
        error = max(results, key=lambda trial: trial.score).error
        best = last_near_the_best([trial.score for trial in results], error / 2)
        return replace(self, penalty=penalties[best]), results[best]

    def _choose_terms(self, rows: Rows, trials: list[dict[str, Any]]) -> "HeadRecipe":
        """Takes the strongest weight, then the narrowest DI, that costs the worst groups little."""
        full = usual_width(rows.outputs)
        widths = (full, full // 2) if full >= _NARROWEST_TO_HALVE else (full,)
        widths = self._options(self.width, widths, full)
        weights = self._options(self.weight, _WEIGHTS, _USUAL_WEIGHT)
        candidates = [replace(self, weight=weight, width=widths[0]) for weight in weights]
        if len(widths) == len(weights) == 1:
            return candidates[0]
        # With a whole domain held out, two sources would leave the terms nothing to compare.
        folds = CrossValidation(rows, self.seed, by_domain=False)
        results = [recipe._try(folds, trials) for recipe in candidates]

        def best() -> HeadRecipe:
            scores = [(trial.score + trial.worst_group) / 2 for trial in results]
            return candidates[last_near_the_best(scores, results[0].error / 4)]

        narrower = [replace(best(), width=width) for width in widths[1:]]
        candidates += narrower
        results += [recipe._try(folds, trials) for recipe in narrower]
        return best()

    def _options(self, given: Any, searched: tuple[Any, ...], usual: Any) -> tuple[Any, ...]:
        if given is not None:
            return (given,)
        return searched if self.search else (usual,)

    def _try(self, folds: CrossValidation, trials: list[dict[str, Any]]) -> Trial:
        trial = folds.run(self._maps)
        scores = {"score": round(trial.score, 4), "worst_group": round(trial.worst_group, 4)}
        trials.append(self._settings() | scores)
        return trial

    def _settings(self) -> dict[str, Any]:
        return {"penalty": self.penalty, "weight": self.weight, "width": self.width}
