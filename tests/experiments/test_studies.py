"""The sweeps, levels and curves of `arpo compare`, and its page."""

import json
import operator
import re
import shlex
import shutil
import statistics
from html.parser import HTMLParser

import numpy as np
import pytest
import scipy.stats

import arpo
from arpo.cli._compare import _parsed
from arpo.composer._compared_job import ComparedJob
from arpo.errors import ArpoError, ArpoWarning
from arpo.evaluation import fixed_sample
from arpo.experiments._levels import LEVELS, perturbed
from arpo.types import Example
from tests.cli.test_commands import arpo as command
from tests.support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")
METHODS = ["prompt", "head train.steps=0 head.closed_form=true head.search=false"]
OPTIONS = {"seeds": 2, "strengths": [1], "sweep": {"data.shots": np.array([2, 0])}}


@pytest.fixture(scope="module")
def config(toy_config):
    quick = {"train.steps": 6, "evaluation.suite_rows": 2, "evaluation.attack_sources": False}
    return (
        toy_config
        | quick
        | {"data.validation": 0.04, "evaluation.probes": False, "evaluation.rows": 40}
    )


@pytest.fixture(scope="module")
def study(config, tmp_path_factory):
    """It is stopped in the middle of its sweep, and started again."""
    out = tmp_path_factory.mktemp("study")
    stages = []

    def stop(stage, done, _):
        if (stage, done) == ("prompt data.shots=2, seed 1: Training", 3):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        arpo.compare(config | {"out": out}, METHODS, **OPTIONS, progress=stop)
    results = arpo.compare(
        config | {"out": out}, METHODS, **OPTIONS, progress=lambda name, *_: stages.append(name)
    )
    return out, results, {stage.partition(":")[0] for stage in stages}


def folders(study, method):
    out, results, _ = study
    runs = *results["runs"], *results["sweep_runs"]
    return [out / run["folder"] for run in runs if run["method"] == method]


def stored(study, method, name):
    return [json.loads((folder / name).read_text()) for folder in folders(study, method)]


def test_a_stopped_study_does_only_what_is_left(study):
    left = {f"{METHODS[1]} data.shots=2, seed {seed}" for seed in (0, 1)}
    assert study[2] == left | {"prompt data.shots=2, seed 1"}


def test_a_swept_value_is_a_fit_with_that_key_and_is_paired_with_its_method(
    study, config, tmp_path
):
    results = study[1]
    few, usual = (
        [run["target"]["hotels"]["accuracy"] for run in stored(study, method, "metrics.json")]
        for method in (f"{METHODS[1]} data.shots=2", METHODS[1])
    )
    keys = ["method=head", *METHODS[1].split()[1:], "data.shots=2", "seed=1"]
    alone = arpo.compose(config | {"out": tmp_path}, keys).fit()
    swept, plain = (
        stored(study, method, "metrics.json")[1]["target"]["hotels"]
        for method in (f"{METHODS[1]} data.shots=2", METHODS[1])
    )
    scores = alone.metrics["target"]["hotels"]
    assert scores["accuracy"] == few[1]
    # Two accuracies on so few rows may tie, and two log losses do not.
    assert scores["calibration"]["log_loss"] == pytest.approx(
        swept["calibration"]["log_loss"], abs=1e-3
    )
    assert scores["calibration"]["log_loss"] != pytest.approx(
        plain["calibration"]["log_loss"], abs=1e-3
    )

    rows = results["sweeps"]["data.shots"][METHODS[1]]
    assert rows["2"]["figures"]["accuracy"]["interval"] == pytest.approx(
        list(scipy.stats.ttest_rel(few, usual).confidence_interval())
    )
    assert rows["2"]["training_rows"] == 4
    assert (rows["0"]["method"], len(results["sweep_runs"])) == (METHODS[1], 4)  # 0 is the default
    assert list(results["table"]) == METHODS


def test_a_level_scores_the_saved_model_on_edited_rows(study, toy_files):
    results = study[1]
    rows = [Example(*line.split("\t")) for line in toy_files[2].read_text().splitlines()]
    models = list(map(arpo.load, folders(study, METHODS[1])))

    def accuracy(level, strength):
        right = []
        for seed, model in enumerate(models):
            edited = [perturbed(row, level, strength) for row in fixed_sample(rows, 40, seed)]
            right += map(operator.eq, model.predict(edited), (row.label for row in edited))
        return statistics.fmean(right)

    for level in LEVELS:
        for strength, figure in results["levels"][level][METHODS[1]].items():
            assert figure["mean"] == pytest.approx(accuracy(level, float(strength)))
    token = results["levels"]["token"][METHODS[1]]
    assert token["1"]["mean"] < token["0"]["mean"] - 0.1


def test_the_loss_curve_is_the_mean_of_the_runs(study):
    results = study[1]
    trials = stored(study, "prompt", "trials/000.json")
    losses = [[step["task"] for step in trial["steps"]] for trial in trials]
    expected = np.stack([np.arange(1, 7), np.mean(losses, 0)], 1)
    np.testing.assert_allclose(results["curves"]["prompt"]["loss"], expected, atol=1e-5)


def test_strength_is_a_share_and_a_stronger_edit_includes_a_weaker():
    words = ["alpha", "bravo", "charlie", "delta", "echo", "foxtrot"] * 500
    row = Example(" ".join(words))

    def changed(level, strength):
        new = perturbed(row, level, strength).text.split()
        return {(at, b) for at, (a, b) in enumerate(zip(words, new, strict=True)) if a != b}

    for level in ("token", "phrase"):
        assert len(changed(level, 0.3)) / len(words) == pytest.approx(0.3, abs=0.04)
        assert set() == changed(level, 0) < changed(level, 0.1) < changed(level, 0.3)
    assert sorted(perturbed(row, "phrase", 1).text.split()) == sorted(words)
    longer = perturbed(row, "task", 0.3).text
    assert row.text in longer
    assert len(longer.split()) / len(words) == pytest.approx(1.3, abs=0.02)


@pytest.mark.parametrize("level", LEVELS)
def test_an_answer_span_and_a_special_token_are_never_edited(level):
    passage = "They met in New York during the spring"
    row = Example("Where did they meet [MASK] then", pair=passage, protected=("New York",))
    new = perturbed(row, level, 1)
    assert new != row
    assert "[MASK]" in new.text
    assert "New York" in new.pair


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sweep": {"loss.pair+loss.invarient": [0]}}, "Did you mean 'loss.invariant'"),
        ({"sweep": {"model.invariant_share": [0.5, 2]}}, "must be from 0 to 1, got 2"),
        ({"sweep": {"train.steps": "12"}}, "needs a list of values"),
        ({"sweep": {"gate.name": [object()]}}, "takes plain values"),
        ({"sweep": {"seed": [1, 2]}}, "--seeds"),
        ({"sweep": {"train.lr": [0.1]}, "lr_factors": [1, 3]}, "--lr-factor"),
        ({"sweep": {"strategy.operators.span_deletion": [3]}}, "span_deletion=3'.*at most 1"),
        ({"sweep": {"data.target": ["nowhere.tsv"]}}, "nowhere.tsv"),
        ({"strengths": [0.1, 5]}, "from 0 to 1"),
    ],
)
def test_a_mistake_is_named_before_anything_trains(config, tmp_path, options, message):
    with pytest.raises(ArpoError, match=message):
        arpo.compare(config | {"out": tmp_path}, ["prompt"], **options)
    assert not list(tmp_path.iterdir())


def test_a_value_that_diverges_does_not_end_the_sweep(config, tmp_path):
    settings = config | {"out": tmp_path, "train.steps": 20, "evaluation.rows": 4}
    with pytest.warns(ArpoWarning, match="train.lr=1e30 diverged"):
        results = arpo.compare(settings, ["prompt"], seeds=1, sweep={"train.lr": ["1e30", 0.05]})
    diverged, finished = results["sweeps"]["train.lr"]["prompt"].values()
    assert diverged is None
    assert finished is not None
    assert "diverged" in (tmp_path / "comparison.html").read_text()


def test_the_flag_splits_its_values_outside_lists():
    assert _parsed(["a=[0.1,0.9],[0.5, 0.5]", "b=1, 2", "b=3"]) == {
        "a": ["[0.1,0.9]", "[0.5, 0.5]"],
        "b": ["1", "2", "3"],
    }
    result = command("compare", "--sweep", "loss.pair")
    assert (result.exit_code, "--sweep takes a key" in result.stderr) == (2, True)


def test_the_page_is_rebuilt_from_its_figures_and_keeps_names_as_text(study, tmp_path):
    out, results, _ = study
    page = (out / "comparison.html").read_text()
    copy = tmp_path / out.name
    for figure in (
        results["table"]["prompt"]["figures"]["accuracy"],
        results["levels"]["token"][METHODS[1]]["1"],
        results["sweeps"]["data.shots"][METHODS[1]]["2"]["figures"]["accuracy"],
    ):
        assert f"<td>{figure['mean']:.3f}" in page
    copy.mkdir()
    shutil.copy(out / "comparison.json", copy)
    assert command("report", copy).stdout.strip() == str(copy / "comparison.html")
    assert (copy / "comparison.html").read_text() == page

    earlier = json.dumps({key: results[key] for key in ("baseline", "table", "runs")})
    (copy / "comparison.json").write_text(earlier.replace("prompt", "<script>$^$\u4e2d"), "utf-8")
    assert command("report", copy).exit_code == 0
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda name, _: tags.append(name)
    parser.feed((copy / "comparison.html").read_text("utf-8"))
    assert ("svg" in tags, "script" in tags) == (True, False)

    (copy / "comparison.json").write_text('{"runs": []}')
    assert "is damaged" in command("report", copy).stderr


def test_the_manuals_studies_name_real_keys_and_values(
    tiny_model, toy_files, tmp_path, monkeypatch
):
    """They are too long to run here, so each stops once its configs are resolved."""

    def stop(*_):
        raise KeyboardInterrupt

    text = (ROOT / "docs/compare.md").read_text().replace("\\\n", "")
    for name, path in zip(("books.tsv", "dvd.tsv", "kitchen.tsv"), toy_files, strict=True):
        (tmp_path / name).write_text("".join(path.read_text().splitlines(keepends=True)[:20]))
    (tmp_path / "study.yaml").write_text(re.search(r"```yaml\n(.*?)```", text, re.DOTALL)[1])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ComparedJob, "check", stop)
    lines = re.findall(r"^    arpo (.*)", text, re.MULTILINE)
    assert len(lines) == 5
    for line in lines:
        result = command(*shlex.split(line), "--model", tiny_model)
        assert result.exit_code == 130, result.stderr
