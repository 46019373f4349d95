import json

import pytest
import scipy.stats

import arpo
from arpo._torch import process_state
from arpo.composer._fit_schema import FIT
from arpo.errors import ArpoWarning, ConfigError, DataError, RunError
from tests.cli.test_commands import arpo as command

METHODS = ["prompt", "prompt train.steps=20"]


@pytest.fixture
def config(toy_config, tmp_path):
    return toy_config | {
        "out": tmp_path,
        "train.steps": 10,
        "evaluation.rows": 24,
        "evaluation.suite_rows": 4,
        "evaluation.attack_sources": False,
        "evaluation.probes": False,
        "data.validation": 0.04,
    }


def test_each_domain_is_held_out_in_turn_and_runs_pair_up(config, tmp_path):
    settings = config | {"data.target": []}
    results = arpo.compare(settings, METHODS, seeds=2)
    runs = {
        method: [run for run in results["runs"] if run["method"] == method] for method in METHODS
    }
    assert [(run["held_out"], run["seed"]) for run in runs["prompt"]] == [
        (d, s) for d in ("gadgets", "films") for s in (0, 1)
    ]
    metrics = json.loads((tmp_path / "prompt/films/seed-1-lr-1/metrics.json").read_text())
    assert (list(metrics["source"]), list(metrics["target"])) == (["gadgets"], ["films"])
    assert runs["prompt"][3]["figures"]["accuracy"] == metrics["target"]["films"]["accuracy"]

    longer, baseline = ([run["figures"]["accuracy"] for run in runs[m]] for m in reversed(METHODS))
    row = results["table"][METHODS[1]]
    assert row["figures"]["accuracy"]["interval"] == pytest.approx(
        list(scipy.stats.ttest_rel(longer, baseline).confidence_interval())
    )
    assert row["cost"] == pytest.approx(2, rel=0.02)
    stages = []
    again = arpo.compare(settings, METHODS, seeds=2, progress=lambda *stage: stages.append(stage))
    assert again == results
    assert not stages


def test_the_learning_rate_is_chosen_on_the_source_and_its_training_is_kept(config, tmp_path):
    stages = []
    settings = config | {"train.steps": 40, "evaluation.rows": 6}
    with pytest.warns(ArpoWarning, match=r"prompt failed at 1e\+30 times"):
        results = arpo.compare(
            settings,
            ["prompt"],
            seeds=1,
            lr_factors=[1e-6, 1e30, 1],
            progress=lambda stage, *_: stages.append(stage),
        )
    assert results["runs"][0]["lr_factor"] == 1
    assert "prompt, lr x 1: Training" in stages
    assert "prompt, seed 0: Training" not in stages
    assert [path.parent.name for path in tmp_path.rglob("metrics.json")] == ["seed-0-lr-1"]
    untuned = arpo.compare(settings | {"out": tmp_path / "untuned"}, ["prompt"], seeds=1)
    assert untuned["runs"] == results["runs"]


def test_a_figure_that_the_baseline_lacks_has_a_mean_and_no_difference(config, tmp_path):
    settings = config | {
        "data.validation": 0.1,
        "evaluation.suite_rows": 0,
        "evaluation.probes": True,
    }
    table = arpo.compare(settings, ["prompt", "arpo"], seeds=1)["table"]
    probes = json.loads((tmp_path / "arpo/target/seed-0-lr-1/metrics.json").read_text())["probes"]
    assert list(table["prompt"]["figures"]) == ["accuracy"]
    assert table["arpo"]["figures"]["DS probe, mlp"] == {
        "mean": probes["domain"]["specific"]["mlp"]
    }


def test_a_mistake_in_the_last_method_is_found_first(config, tmp_path):
    with pytest.raises(ConfigError, match="Did you mean 'lora'"):
        arpo.compare(config, ["prompt", "lroa"])
    assert not list(tmp_path.iterdir())


def test_a_key_that_is_left_out_does_not_pass_for_the_default(config, tmp_path, monkeypatch):
    settings = config | {"evaluation.rows": 4, "evaluation.suite_rows": 0, "train.steps": 2}

    def compare(*overrides):
        return arpo.compare(settings, ["prompt"], overrides, seeds=1)

    with monkeypatch.context() as earlier:
        earlier.setitem(FIT.presets, "prompt", FIT.presets["prompt"] | {"train.warmup": 0.3})
        results = compare("train.batch_size=4", "train.accumulate=1")
    assert compare("train.batch_size=4", "train.accumulate=1") == results
    with pytest.raises(RunError, match=r"train\.batch_size was 4 and is now 16"):
        compare("train.accumulate=1")

    # A key that only spelt out the default may go.
    monkeypatch.setitem(FIT.presets, "prompt", FIT.presets["prompt"] | {"train.warmup": 0.3})
    assert compare("train.batch_size=4") == results

    (tmp_path / "prompt/target/seed-0-lr-1.keys.json").unlink()  # as earlier releases stored it
    with pytest.warns(ArpoWarning, match=r"goes on with train\.batch_size=4, which"):
        assert compare() == results


@pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")
def test_domains_that_are_copies_of_each_other_are_not_compared(config, toy_files, tmp_path):
    (tmp_path / "copy.tsv").write_text(toy_files[0].read_text().replace(" was ", " WAS "))
    files = {"data.source": [toy_files[0], tmp_path / "copy.tsv"], "data.target": []}
    with pytest.raises(DataError, match="All 160 rows of gadgets are also in the source"):
        arpo.compare(config | files | {"out": tmp_path / "out"}, ["prompt"])
    assert not (tmp_path / "out").exists()


def test_several_processes_are_refused_before_anything_is_written(config, tmp_path, monkeypatch):
    monkeypatch.setattr(process_state(), "num_processes", 2)
    with pytest.raises(ConfigError, match="without `accelerate launch`"):
        arpo.compare(config | {"out": tmp_path / "shared"}, ["prompt", "arpo"])
    assert not (tmp_path / "shared").exists()


def test_the_command_prints_a_table(tiny_model, toy_files, tmp_path):
    data = ["--source", toy_files[0], "--target", toy_files[1]]
    options = ["--model", tiny_model, "--out", tmp_path, "--seeds", 2]
    keys = ["train.steps=2", "evaluation.rows=4", "evaluation.sample=2"]
    keys += ["evaluation.attack_sources=false", "evaluation.probes=false"]
    result = command("compare", *data, *options, *keys)
    table = json.loads((tmp_path / "comparison.json").read_text())["table"]
    assert "PGD 0.05" in result.stdout
    assert f"{table['arpo']['figures']['accuracy']['mean']:.3f}" in result.stdout


@pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")
def test_a_stored_run_keeps_the_rows_that_it_began_with(config, toy_files, tmp_path):
    settings = config | {"data.target": toy_files[:1], "train.steps": 1, "evaluation.suite_rows": 0}
    assert arpo.compose(settings).corpus.target == []
    job = arpo.compose(settings | {"data.separate_copies": False})
    stored = job.fit().path / "config.yaml"
    stored.write_text(stored.read_text().replace("  separate_copies: false\n", ""))
    assert "separate_copies" not in stored.read_text()
    assert arpo.compose(settings).corpus == job.corpus
