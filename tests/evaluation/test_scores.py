import itertools
import sys
import zlib
from types import SimpleNamespace

import pytest
import scipy.stats
import torch

import arpo
from arpo.data import ReadOptions, read_file
from arpo.errors import DataError, InputError
from arpo.evaluation import Scoring, probe, textattack_victim
from arpo.evaluation._embedding_attack import merits_under_pgd
from arpo.evaluation._intervals import paired_difference, share
from arpo.evaluation._probes import probe_model
from arpo.evaluation._suites import SUITES
from arpo.tasks import Task
from arpo.types import Example, no_progress
from tests.support import DEMO


def text_scores(predictor, rows, suite="text-v2"):
    return Scoring(suite=suite)(predictor, rows, no_progress, "")


class Keyword:
    """Right exactly while one of its words is intact."""

    white_box = None

    def __init__(self, *words):
        self.words = set(words)
        self.task = Task(None)
        self.task.score = lambda prediction, row: float(prediction)

    def remembering(self):
        return self

    def predict(self, examples):
        return (self.margins(examples) > 0).tolist()

    def margins(self, examples):
        return torch.tensor([len(self.words & set(row.text.split())) - 0.5 for row in examples])


@pytest.fixture(scope="module")
def model(toy_run):
    return arpo.load(toy_run)


@pytest.fixture(scope="module")
def rows(toy_files):
    return read_file(toy_files[0], ReadOptions()).examples


def test_the_attack_that_queries_the_model_finds_the_words_it_leans_on():
    rows = [Example(f"this rather great little phone seems lovely {i}", "a") for i in range(60)]
    scores = text_scores(Keyword("great", "lovely"), rows, "text-v1")
    assert scores["accuracy"] == 1
    assert scores["attacks"]["aimed"]["accuracy"] == scores["robust_accuracy"] == 0
    assert scores["attacks"]["digits"]["accuracy"] > 0.8


def test_robust_rows_are_right_when_clean_and_under_every_attack():
    rows = [
        Example(text, "a")
        for text in ("ok nothing else matters", "great", "wrong from the start", "ok")
    ]
    scores = text_scores(Keyword("ok", "great"), rows, "text-v1")  # "ok" is too short to edit
    assert (scores["accuracy"], scores["robust_accuracy"]) == (0.75, 0.5)


@pytest.mark.parametrize(("suite", "checksum"), [("text-v1", 862225678), ("text-v2", 2928330992)])
def test_a_suite_never_changes(suite, checksum):
    rows = read_file(DEMO / "hotels.tsv", ReadOptions()).examples
    edits = []
    for level in SUITES[suite].values():
        for attack in level.values():
            edits += [row.text for row in attack(rows, Keyword("room", "the").margins)]
    assert zlib.crc32("\n".join(edits).encode()) == checksum


def test_scores_ignore_row_order_and_extras(model, rows, monkeypatch):
    first = text_scores(model.predictor, rows)
    monkeypatch.setitem(sys.modules, "textattack", None)
    assert text_scores(model.predictor, rows[::-1]) == first


@pytest.mark.parametrize(("right", "rows"), [(0, 10), (87, 100), (5, 5)])
def test_intervals_are_wilsons(right, rows):
    want = scipy.stats.binomtest(right, rows).proportion_ci(method="wilson")
    interval = share([index < right for index in range(rows)])["interval"]
    assert interval == pytest.approx(list(want), abs=1e-4)


def test_paired_intervals_are_students():
    ours = [0.8, 0.9, 0.7, 0.95]
    theirs = [0.75, 0.9, 0.6, 0.85]
    want = scipy.stats.ttest_rel(ours, theirs).confidence_interval()
    assert paired_difference(ours, theirs)["interval"] == pytest.approx(list(want))


def test_pgd_shows_no_sign_of_masked_gradients(model, rows):
    def survivors(radius, steps=5, restarts=1):
        return merits_under_pgd(model.predictor, rows, radius, steps=steps, restarts=restarts) > 0

    assert torch.equal(survivors(0), model.predictor.margins(rows) > 0)
    efforts = [
        survivors(0.12, steps, restarts) for steps, restarts in ((0, 1), (1, 1), (10, 1), (10, 2))
    ]
    assert all((stronger <= weaker).all() for weaker, stronger in itertools.pairwise(efforts))
    assert efforts[-1].sum() < efforts[1].sum() < efforts[0].sum()
    assert survivors(1.0, 10).float().mean() < 0.02


def test_probes_tell_linear_from_hidden_from_absent():
    z = torch.randn(400, 4, generator=torch.Generator().manual_seed(0))
    plain = probe(z, z[:, 0] > 0)
    hidden = probe(z, z[:, 0] * z[:, 1] > 0)
    absent = probe(z, torch.arange(400) % 2)
    assert plain["linear"] > 0.95
    assert hidden["linear"] < 0.62 < 0.9 < hidden["mlp"]
    assert max(absent.values()) < 0.58
    with pytest.raises(InputError, match="5 rows of each"):
        probe(z[:6], list("aabbcc"))


def test_probes_are_balanced_so_that_the_label_does_not_stand_in_for_the_domain():
    class LabelOnly:
        task = SimpleNamespace(layout="classification")

        def features(self, examples):
            return {"head": torch.tensor([[float(row.label)] for row in examples])}

    sizes = {("a", "0"): 180, ("a", "1"): 20, ("b", "0"): 20, ("b", "1"): 180}
    examples = []
    for (domain, label), size in sizes.items():
        examples += [Example("", label, domain)] * size
    scores = probe_model(LabelOnly(), examples)
    assert scores["label"]["head"]["linear"] == 1
    assert scores["domain"]["head"]["linear"] < 0.6


@pytest.mark.parametrize("recipe", ["deepwordbug", "pruthi", "pwws"])
def test_textattack_recipes_flip_rows_for_real(textattack, model, toy_files, recipe):
    result = model.evaluate(toy_files[0], attacks=[recipe], sample=8, rows=16)["textattack"][recipe]
    assert result["rows"] == 8
    assert result["accuracy"] <= 1 - len(result["flipped"]) / 8 < 1
    for flip in result["flipped"]:
        assert model.predict([flip["text"], flip["attacked"]]) == [flip["label"], flip["predicted"]]
        assert flip["label"] != flip["predicted"]


def test_a_run_is_a_textattack_victim(textattack, model):
    victim = textattack_victim(model)
    assert isinstance(victim, textattack.models.wrappers.ModelWrapper)
    texts = ["plot was great", "<SPLIT>"]
    assert victim(texts).tolist() == model.predict_proba(texts).tolist()


def test_advglue_is_scored_on_the_matching_task(shared, toy_config, tmp_path):
    def fitted(source):
        settings = {
            "data.source": source,
            "data.target": [],
            "data.validation": 0.04,
            "train.steps": 2,
            "out": tmp_path / source.stem,
        }
        return arpo.load(arpo.compose(toy_config | settings).fit())

    sentiment = fitted(DEMO / "films.tsv")
    assert sentiment.evaluate(shared / "advglue/dev.json", sample=0)["rows"] == 148
    pairs = fitted(shared / "rte/glue_layout_dev_half.tsv")
    with pytest.raises(DataError, match=r"data\.section"):
        pairs.evaluate(shared / "advglue/dev.json")
    assert pairs.evaluate(shared / "advglue/dev.json", ["data.section=rte"], sample=0)["rows"] == 81
