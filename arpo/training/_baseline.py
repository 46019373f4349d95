"""The baseline of a run: a closed-form head on the frozen backbone."""

from dataclasses import replace
from typing import Any

from arpo.evaluation import Predictor, Scoring, scored_domains
from arpo.heads import HeadRecipe
from arpo.training._embedding import embed
from arpo.training._held_out import HeldOut
from arpo.training._prior import store_fact
from arpo.training._readouts import fit_readout, refit_readout
from arpo.training._stage import StageContext
from arpo.training._stages.calibration import Calibration
from arpo.training._stages.head import head_stage
from arpo.training._stages.refit import Refit
from arpo.types import Progress


def baseline_scores(context: StageContext, scoring: Scoring) -> dict[str, Any] | None:
    """Returns its clean scores by role and domain, or None if no task can have such a head."""
    tasks = [name for name, task in context.model.tasks.items() if task.takes_closed_form_head]
    if not tasks:
        return None

    def progress(stage: str, done: int, total: int) -> None:
        context.progress("Scoring the baseline", done, total)

    predictors = {}
    to_refit = {}
    for task in tasks:
        predictors[task], recipe = _frozen_head(context, task, progress)
        if Refit.name in context.stage_records[task]:
            to_refit[task] = recipe

    scores: dict[str, Any] = {"source": {}, "target": {}}
    for domain in scored_domains(context.corpora):
        if domain.task not in predictors:
            continue
        predictor = predictors[domain.task]
        # As in the run, the head learns from the validation rows once they have been scored.
        if domain.task in to_refit and not domain.is_validation:
            refit_readout(predictor, domain.corpus, to_refit.pop(domain.task), progress)
        scores[domain.role][domain.name] = domain.clean_scores(predictor, scoring)
    return scores


def _frozen_head(
    context: StageContext, task: str, progress: Progress
) -> tuple[Predictor, HeadRecipe]:
    """Fits it with the run's label shares and calibration, so that the comparison is fair."""
    model = context.features.untuned_model
    corpus = context.corpora[task]
    shares = getattr(context.model.tasks[task], "shares", None)
    if shares is not None:
        store_fact(model, task, "shares", shares)
    predictor = Predictor.of(model, task).remembering(model.backbone.untuned_states)
    features = embed(predictor, corpus.train, progress)
    recipe = replace(head_stage(context.stages).recipe(context.args), build_terms=None)
    fitted = fit_readout(predictor, corpus, features, recipe)

    def held_out() -> HeldOut:
        return HeldOut.of(
            predictor, corpus, fitted.out_of_fold, is_tuned=False, balanced=recipe.balanced
        )

    for stage in context.stages:
        if isinstance(stage, Calibration) and corpus.labels:
            stage.calibrate(predictor, task, corpus, context.args, held_out)
    return predictor, replace(recipe, penalty=fitted.record["penalty"])
