"""Each key of the paper's appendix changes a run as its formula says."""

import warnings

import numpy as np
import pytest
import torch
import yaml
from scipy.spatial.distance import pdist, squareform

import arpo
from arpo.composer._fit_schema import FIT, resolve_run
from arpo.errors import ArpoWarning, InputError
from arpo.losses import Disentanglement, TermWeights, spectral_penalty
from tests.support import trainer_of

pytestmark = pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")
CLEAN = {"strategy.operators.fgsm": 0, "loss.ramp": 0, "train.warmup": 0}
QUICK = {"train.steps": 2, "evaluation.suite_rows": 0, "evaluation.probes": False}


def unit(z):
    z = z.detach().double().numpy()
    return z / np.linalg.norm(z, axis=1, keepdims=True)


def spectral(di, ds, labels, domains):
    total = 0
    k = len(di) - 1
    for z in (di, ds):
        values = np.linalg.eigvalsh(np.cov(unit(z).T, bias=True))[-k:]
        total += (np.maximum(0, 0.5 / len(values) - values) ** 2).sum() + len(values) * values.var()
    return total


def alignment(di, ds, labels, domains):
    same_label = pdist(labels.numpy()[:, None]) == 0
    same_domain = pdist(domains.numpy()[:, None]) == 0
    in_di = pdist(unit(di), "sqeuclidean")
    in_ds = pdist(unit(ds), "sqeuclidean")
    return in_di[same_label & ~same_domain].mean() + in_ds[same_domain].mean()


def uniformity(di, ds, labels, domains):
    return sum(np.log(np.exp(-2 * pdist(unit(z), "sqeuclidean")).mean()) for z in (di, ds))


@pytest.fixture
def train(toy_config, tmp_path, monkeypatch):
    """Returns a function that trains, and returns the trainer and each step's loss inputs."""

    def run(settings, steps):
        seen = []
        call = Disentanglement.__call__

        def spy(terms, di, ds, labels, domains, prefixes=None):
            seen.append((di, ds, labels, domains))
            return call(terms, di, ds, labels, domains, prefixes)

        trainer = trainer_of(toy_config | CLEAN | {"out": tmp_path} | settings)
        with monkeypatch.context() as patch:
            patch.setattr(Disentanglement, "__call__", spy)
            for _ in range(steps):
                trainer.training_step()
        return trainer, seen

    return run


@pytest.mark.parametrize("formula", [spectral, alignment, uniformity])
def test_a_weight_adds_its_term_and_training_lowers_it(train, formula):
    name = formula.__name__
    trainer, seen = train({f"loss.{name}": 1000}, 15)
    assert set(trainer.history[0]) == {"task", name, "gate"}
    assert trainer.history[-1][name] == pytest.approx(1000 * formula(*seen[-1]), rel=1e-2)
    _, barely = train({f"loss.{name}": 1e-9}, 15)
    assert formula(*seen[-1]) < formula(*barely[-1]) - 0.05 * abs(formula(*barely[-1]))


def test_with_one_domain_alignment_is_by_label_alone():
    torch.manual_seed(0)
    di, ds = torch.randn(2, 12, 5)
    labels = torch.arange(12) % 3
    terms = Disentanglement(domains=1, weights=TermWeights(0, 0, 0, 0, 0), alignment=1)
    expected = pdist(unit(di), "sqeuclidean")[pdist(labels[:, None]) == 0].mean()
    assert float(terms(di, ds, labels, 0 * labels)["alignment"]) == pytest.approx(expected, 1e-5)
    with pytest.raises(InputError, match="cannot be negative"):
        Disentanglement(uniformity=-1)


def test_an_overflow_makes_the_spectral_penalty_nan_and_does_not_raise():
    assert spectral_penalty(torch.full((8, 16), torch.inf)).isnan()


def test_mixing_makes_the_negatives_harder(train):
    first = [
        train({"loss.contrastive": 1, "loss.mixing": share}, 1)[0].history[0]["contrastive"]
        for share in (0, 0.25, 1)
    ]
    assert first[0] < first[1] < first[2]
    with pytest.warns(ArpoWarning, match="loss.mixing is unused"):
        train({"loss.mixing": 0.5}, 0)


@pytest.mark.parametrize("target", [1e-6, 100])
def test_the_temperature_steps_towards_the_variance(train, target):
    keys = {"loss.contrastive": 1, "loss.temperature": 0.1, "loss.temperature_variance": target}
    trainer, [(_, ds, _, domains)] = train(keys, 1)
    cosines = 1 - squareform(pdist(unit(ds), "cosine"))
    same = (domains[:, None] == domains).numpy()
    nearest = np.where(same & ~np.eye(len(ds), dtype=bool), cosines, -2).max(1)
    variance = np.concatenate([cosines[~same], nearest]).var(ddof=1) / 0.1**2
    step = 0.05 * np.log(0.8 + 0.2 * variance / target)
    now = trainer.state_dict()["terms"]["main"]["ds_pairs"]["temperature.value"]
    assert np.log(float(now) / 0.1) == pytest.approx(step, rel=2e-2)


def test_each_balance_takes_other_steps(train):
    keys = {"loss.alignment": 5, "loss.uniformity": 5}  # two that pull against each other
    a, b, c = (
        train(keys | {"train.balance": how}, 2)[0].model.tuning.prefix()
        for how in ("sum", "pcgrad", "reweight")
    )
    assert min((a - b).abs().max(), (a - c).abs().max(), (b - c).abs().max()) > 1e-3


def test_the_wild_bootstrap_is_not_misled_by_rows_that_resemble_their_neighbours():
    torch.manual_seed(0)
    alarms = {"wild": 0, "permutation": 0}
    one_group = torch.zeros(120, dtype=torch.long)
    for _ in range(12):
        di, ds = torch.randn(2, 20, 2).repeat_interleave(6, 1) + 0.1 * torch.randn(2, 120, 2)
        for method in alarms:
            tests = Disentanglement.test(di, ds, one_group, one_group, method=method, draws=99)
            alarms[method] += tests["specific"].pvalue <= 0.05
    assert list(tests) == ["specific"]
    assert alarms["wild"] <= 3 < 9 <= alarms["permutation"]


def test_a_run_tests_its_split_and_says_when_it_samples(fit, tmp_path):
    keys = QUICK | {"evaluation.independence_test": "wild", "data.validation": 0.3}
    with pytest.warns(ArpoWarning, match=r"100 rows from each of: hotels \(160\)\. evaluation.r"):
        run = fit(keys | {"loss.specific": 0.1, "evaluation.rows": 100})
    tests = run.metrics["independence"]
    assert tests["method"] == "wild"
    assert tests["rows"] == sum(scores["rows"] for scores in run.metrics["source"].values())
    assert tests["specific"]["pvalue"] < 0.05  # two steps part nothing
    assert 0 < tests["domain"]["pvalue"] <= 1

    with warnings.catch_warnings(record=True, action="always") as notices:
        run = fit(keys | {"method": "lora", "out": tmp_path / "lora"})
    said = " ".join(str(notice.message) for notice in notices)
    assert "no DI and DS" in said
    assert "evaluation.rows" not in said
    assert run.metrics["independence"] is None


def test_evaluate_scores_every_row_whatever_the_fit_did(fit, toy_files):
    run = fit(QUICK | {"evaluation.rows": 3})
    assert run.metrics["target"]["hotels"]["rows"] == 3
    assert arpo.load(run).evaluate(toy_files[2], sample=0)["rows"] == 160


def test_a_paper_run_from_before_the_appendix_keeps_its_keys(fit, tmp_path):
    before = {"loss.spectral": 0, "loss.mixing": 0, "train.balance": "sum", "search.trials": 0}
    before |= {"evaluation.independence_test": None, "evaluation.rows": 0}
    run = fit(QUICK | {"method": "paper", "data.target": []} | before)
    stored = yaml.safe_load((run.path / "config.yaml").read_text())
    for key in ("loss.spectral", "loss.mixing", "train.balance", "evaluation.independence_test"):
        section, name = key.split(".")
        del stored[section][name]
    (run.path / "config.yaml").write_text(yaml.safe_dump(stored))
    old, new = (
        FIT.compared(resolve_run({"method": "paper", "out": out})[0])
        for out in (run.path, tmp_path / "new")
    )
    assert {key: old[key] for key in before} == before
    assert [new[key] for key in before] == [0.2, 0.25, "pcgrad", 35, "wild", 2000]


def test_a_label_in_a_map_may_be_a_number_a_flag_or_hold_a_dot():
    config, _ = FIT.resolve({"data.label_map": {1: 0, 4.5: "high", "no": False}})
    assert config.data.label_map == {"1": "0", "4.5": "high", "no": "False"}
