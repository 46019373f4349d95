"""The paper's transfers, and the ways of giving one source more domains."""

import json

import pytest
import safetensors.torch
import torch

import arpo
from arpo.errors import ArpoWarning, ConfigError, RunError
from tests.support import CLEAN_SCORES, EVERY_TERM
from tests.tasks.test_tasks import chosen, rows, scored

PROMPT = "tuning.prompt_embeddings"


def prompt(run):
    return safetensors.torch.load_file(run.path / "model.safetensors")[PROMPT]


@pytest.fixture
def new_task(toy_run):
    return CLEAN_SCORES | {
        "data.source": rows(scored),
        "data.target": [],
        "transfer.run": toy_run.path,
        "train.steps": 5,
    }


def test_across_tasks_di_is_kept_and_ds_is_relearnt(fit, toy_run, new_task, tmp_path):
    old = prompt(toy_run)
    new = prompt(fit(new_task))
    assert torch.equal(new[:3], old[:3])
    assert (new[3:] - old[3:]).abs().mean() > 0.1
    loose = prompt(
        fit(new_task | {"transfer.freeze": False, "train.lr": 1e-3, "out": tmp_path / "b"})
    )
    assert 0 < (loose[:3] - old[:3]).abs().max() < 0.01


def test_spot_starts_from_the_whole_prompt(fit, toy_run, new_task):
    run = fit(new_task | {"method": "spot", "train.lr": 1e-3})
    assert 0 < (prompt(run) - prompt(toy_run)).abs().max() < 0.01


@pytest.fixture
def few_shot(fit, toy_config, tmp_path):
    """The weights of a run, and of a run on 16 rows of another task after it."""

    def weights(earlier, settings):
        quick = CLEAN_SCORES | {"data.target": [], "train.steps": 2, "train.keep_best": False}
        first = fit(quick | earlier)
        usual = {key: value for key, value in toy_config.items() if not key.startswith("model.")}
        new = {"data.source": rows(scored), "data.shots": 16, "transfer.run": first.path}
        new |= {"seed": 1, "train.lr": 1e-3, "out": tmp_path / "b"}
        second = arpo.compose(usual | quick | new | settings).fit()
        return [safetensors.torch.load_file(r.path / "model.safetensors") for r in (first, second)]

    return weights


def test_a_plain_prompt_is_taken_whole_into_a_split_prefix_and_all_of_it_trains(few_shot):
    old, new = few_shot({"method": "prompt"}, {"model.tuning": "split_prefix"})
    moved = (new[PROMPT] - old[PROMPT]).abs().amax(-1)
    assert 0 < moved.min() <= moved.max() < 0.01


def test_a_deep_prompt_keeps_its_di_slots_in_every_layer(few_shot):
    old, new = few_shot({"method": "deep_prompt"}, {"model.tuning": "deep_prompt"})
    assert (old[PROMPT] == new[PROMPT]).all(-1).tolist() == [True] * 3 + [False] * 3
    same = (old["tuning.layer_embeddings"] == new["tuning.layer_embeddings"]).all(-1)
    assert same.tolist() == [[True, True, False, False, False]]


def test_a_part_of_the_tuning_that_is_left_behind_gets_a_notice(few_shot):
    with pytest.warns(ArpoWarning, match=r"model\.tuning=dept"):
        few_shot({"method": "dept"}, {"model.tuning": "split_prefix"})


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"model.prefix_length": 8}, ConfigError, "same model.tuning and model.prefix_length"),
        ({"model.tuning": "prompt"}, ConfigError, "transfer.keep=all"),
        ({"transfer.run": "nowhere"}, RunError, "not a run folder"),
    ],
)
def test_a_start_that_does_not_fit_is_refused(fit, new_task, settings, error, message):
    with pytest.raises(error, match=message):
        fit(new_task | settings)


def test_few_shot_trains_on_that_many_rows_of_each_label(toy_files, tmp_path):
    corpus = arpo.compose({"data.source": toy_files[:2], "data.shots": 3, "out": tmp_path}).corpus
    assert sorted(row.label for row in corpus.train) == ["Bad"] * 3 + ["Good"] * 3


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_several_tasks_share_a_prefix_and_each_has_its_own_gate(fit, make_model, family):
    tasks = {"size": {"data": {"source": {"few": rows(scored)}}}, "pick.data.source": rows(chosen)}
    settings = {
        "tasks": tasks,
        "model.name": make_model(family),
        "train.steps": 12,
        "evaluation.rows": 4,
    }
    run = fit(settings | {"gate.name": "warmup", "gate.options.warmup": 2})
    assert [(event["task"], event["step"]) for event in run.metrics["gate"]] == [
        ("main", 3),
        ("size", 3),
        ("pick", 3),
    ]
    assert list(run.metrics["source"]) == [
        "main: gadgets",
        "main: films",
        "size: few",
        "pick: source",
    ]
    assert arpo.load(run).predict(["fine"])[0] in ("Good", "Bad")
    assert isinstance(arpo.load(run, task="size").predict(["fine"])[0], float)
    with pytest.raises(RunError, match="Did you mean 'pick'"):
        arpo.load(run, task="pik")


def test_unlabelled_text_feeds_the_domain_terms(fit, toy_files, tmp_path):
    def specific(name, settings):
        alone = {
            "data.source": toy_files[0],
            "data.target": [],
            "train.steps": 20,
            "loss.beta_specific": 0,
        }
        run = fit(EVERY_TERM | CLEAN_SCORES | alone | settings | {"out": tmp_path / name})
        return json.loads((run.path / "trials/000.json").read_text())["steps"][-1]["specific"]

    with pytest.warns(ArpoWarning, match="one domain"):
        assert specific("alone", {}) == 0
    assert specific("unlabelled", {"data.unlabelled": toy_files[1]}) < -0.01
    assert specific("clustered", {"data.pseudo_domains": 2}) < 0


def test_clusters_find_the_topics_and_not_the_labels(toy_files, tmp_path):
    (tmp_path / "mixed.tsv").write_text(toy_files[0].read_text() + toy_files[1].read_text())
    settings = {
        "data.source": tmp_path / "mixed.tsv",
        "data.pseudo_domains": 2,
        "out": tmp_path / "run",
    }
    train = arpo.compose(settings).corpus.train
    gadgets = toy_files[0].read_text()
    assert len({(row.domain, row.text in gadgets) for row in train}) == 2
