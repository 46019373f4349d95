import pytest

import arpo
from arpo._component import rebuilt
from arpo.composer import DISTILL
from arpo.composer._components import build_acquisition
from arpo.composer._fit_schema import FIT
from arpo.composer._terms import build_terms
from arpo.errors import ConfigError
from arpo.estimators import independence_penalties, mi_estimators
from arpo.gate import policies
from arpo.models import tunings
from arpo.runs import RunFolder
from arpo.search import acquisitions


def config(*overrides):
    return FIT.resolve(FIT.parse_overrides(overrides))[0]


def test_any_key_overrides_the_method():
    paper = config("method=paper")
    assert (paper.model.prefix_length, paper.train.lr) == (60, 1e-4)
    changed = config("model.tuning=split_prefix", "method=prompt", "strategy.operators.pgd=5e-2")
    assert (changed.model.tuning, changed.loss.invariant) == ("split_prefix", 0)
    assert changed.strategy.operators["pgd"] == {"strength": 0.05}
    assert config("method=paper", "gate.name=always").gate.options == {}


@pytest.mark.parametrize(
    "text", ["my runs/a, b", "${oc.env:HOME}", "a\\${b", "1e3", "no", "007", "[x"]
)
def test_text_stays_text_through_saving(text, tmp_path):
    first = FIT.resolve(FIT.parse_overrides([f"out={text}"]), {"data": {"source": text}})[0]
    assert (first.out, first.data.source) == (text, [text])
    FIT.begin(RunFolder(tmp_path), first, {})
    assert FIT.stored(RunFolder(tmp_path)) == first


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.stpes=5", "Did you mean 'train.steps'"),
        ("lr=0.1", "Did you mean 'train.lr'"),
        ("train=5", "holds other keys"),
        ("train.steps=many", "train.steps cannot be 'many'"),
        ("train.steps=-1", "must be 0 or more"),
        ("train.lr=.nan", "train.lr must be"),
        ("train.steps", "Expected KEY=VALUE"),
        ("method=promt", "Did you mean 'prompt'"),
        ("model.tuning=split_prefx", "Did you mean 'split_prefix'"),
        ("gate.name=dynamc", "Did you mean 'dynamic'"),
        ("gate.options.treshold=0.2", "Did you mean 'threshold'"),
        ("gate.options.window=wide", "gate.options"),
        ("strategy.operators.pdg=0.1", "Did you mean 'pgd'"),
        ("strategy.operators.pgd.step=2", "Did you mean 'steps'"),
        ("search.acquisition=qlognhevi", "Did you mean 'qlognehvi'"),
        ("search.prefer.acuracy=1", "Did you mean 'accuracy'"),
        ("loss.minimize_with=clbu", "Did you mean 'club'"),
        ("search.acquisition={name: qlognehvi, beta: 2}", "Unknown option 'beta'"),
        ("search.acquisition={name: qlognehvi, samples: 0}", "samples must be a whole number"),
        ("search.acquisition={nme: qlognehvi}", "Unknown option 'nme'"),
        (
            "loss.minimize_with={name: hsic, kernel: laplce}",
            "minimize_with.*Did you mean 'laplace'",
        ),
        ("loss.maximize_with={name: infonce, hidden: -1}", "loss.maximize_with"),
        ("loss.maximize_with={name: infonce, dim_x: 3}", "dim_x follows from the features"),
        ("loss.maximize_with=ksg", "KSG has no gradient"),
        ("loss.condition_with=mmd", "loss.condition_with: MMD compares groups"),
        ("loss.condition_with=coral", "loss.condition_with: CORAL compares groups"),
        ("model.tuning={name: lora, rnk: 2}", "Did you mean 'rank'"),
        ("seed=1", "nothing to train on"),
    ],
)
def test_a_mistake_is_named_before_anything_loads(override, message):
    with pytest.raises(ConfigError, match=message):
        arpo.compose({}, [override])


@pytest.mark.parametrize(
    ("key", "registry"),
    [
        ("gate.name", policies),
        ("model.tuning", tunings),
        ("search.acquisition", acquisitions),
        ("loss.minimize_with", independence_penalties),
        ("loss.maximize_with", mi_estimators),
    ],
)
def test_every_component_refuses_an_unknown_option_before_anything_loads(key, registry):
    for name in registry.names():
        with pytest.raises(ConfigError, match="no_such_option"):
            arpo.compose({key: {"name": name, "no_such_option": 1}})


@pytest.mark.parametrize("schema", [FIT, DISTILL])
def test_options_may_stand_beside_any_components_name_and_are_stored(schema, tmp_path):
    keys = schema.options_of
    apart = dict.fromkeys(keys, "mine") | {options: {"rate": 1e-3} for options in keys.values()}
    expected, _ = schema.resolve(apart)
    for settings in (
        {key: {"name": "mine", "rate": 1e-3} for key in keys},
        schema.parse_overrides([f"{key}={{name: mine, rate: 1e-3}}" for key in keys]),
        schema.parse_overrides(
            [f"{key}{rest}" for key in keys for rest in ("=mine", ".rate=1e-3")]
        ),
    ):
        assert schema.resolve(settings) == (expected, {})
    schema.begin(RunFolder(tmp_path), expected, {})
    assert schema.stored(RunFolder(tmp_path)) == expected


def test_options_reach_the_measures_and_the_acquisition():
    chosen = config(
        "loss.minimize_with={name: hsic, kernel: laplace}",
        "loss.maximize_with={name: fgan, divergence: kl}",
        "search.acquisition={name: qlognehvi, samples: 3}",
    )
    assert build_acquisition(chosen.search, {}).samples == 3
    parts = rebuilt(build_terms(chosen, {}), width=4, labels=2)._parts
    assert parts["di_label"].estimator.divergence == "kl"
    assert parts["di_domain"].kernels == ("laplace", "laplace")
    assert parts["di_domain"].unbiased


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: [", "not valid YAML"),
        ("- 1", "keys and values"),
        ("a: &a [1]\nb: *a", "aliases"),
        ("a: !!python/name:os.getcwd", "not valid YAML"),
    ],
)
def test_bad_files_are_named(tmp_path, text, message):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        arpo.compose(tmp_path / "config.yaml")
