import pytest

import arpo
from arpo.cli import _tables
from arpo.errors import InputError
from arpo.evaluation import Scoring, fixed_sample
from arpo.evaluation._textattack import _CachedVictim
from arpo.types import Example, no_progress

ROWS = [Example(f"the plot {i} was {('dull', 'great')[i % 2]}", "Good") for i in range(60)]


def test_samples_nest_and_the_seed_chooses_them():
    assert fixed_sample(ROWS[::-1], 20, seed=1)[:5] == fixed_sample(ROWS, 5, seed=1)
    assert set(fixed_sample(ROWS, 20, seed=1)) != set(fixed_sample(ROWS, 20, seed=2))


def test_the_suite_can_take_fewer_rows_than_the_clean_score(toy_run):
    predictor = arpo.load(toy_run).predictor
    mixed = Scoring(suite_rows=7)(predictor, ROWS, no_progress, "")
    every = Scoring()(predictor, ROWS, no_progress, "")
    few = Scoring(rows=7)(predictor, ROWS, no_progress, "")
    assert (mixed["rows"], mixed["suite_rows"]) == (60, 7)
    assert mixed["accuracy"] == every["accuracy"] != few["accuracy"]
    assert mixed["robust_interval"] == few["robust_interval"] != every["robust_interval"]


def test_a_run_scores_and_shows_only_what_it_is_asked_to(fit, capsys):
    evaluation = {"attack_sources": False, "probes": False, "sample": 4, "radii": [0.3, 0.01]}
    run = fit({"train.steps": 2, "evaluation": evaluation | {"rows": 8}})
    source = run.metrics["source"]["films"]
    target = run.metrics["target"]["hotels"]
    assert "robust_accuracy" in target.keys() - source.keys()
    assert list(target["embedding_pgd"]["radii"]) == ["0.01", "0.3"]
    assert run.metrics["projection"] is None
    assert "<td>-</td>" in (run.path / "report.html").read_text()
    _tables.print_run(run.metrics, run.path)
    assert "films" in capsys.readouterr().out


@pytest.mark.parametrize("options", [{"radii": [0]}, {"radii": [float("nan")]}, {"suite_rows": -1}])
def test_impossible_options_are_refused(options):
    with pytest.raises(InputError, match=r"above 0|negative"):
        Scoring(**options)


def test_texts_that_differ_only_beyond_the_cut_cost_one_pass(build):
    predictor = build("bert", settings={"data.max_length": 8})
    victim = _CachedVictim(predictor, [], "{text}")
    start = "the plot was great and the cast "
    together = victim.predict_proba([start + "dull", "dull", start + "lovely"])
    work = predictor.model.tokens_seen
    alone = predictor.logits([Example(start + "lovely"), Example("dull")]).softmax(-1)
    assert predictor.model.tokens_seen == 2 * work
    assert together.flatten().tolist() == pytest.approx(alone[[0, 1, 0]].flatten().tolist())
