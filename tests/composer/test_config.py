import pytest

import arpo
from arpo.composer._fit_schema import FIT
from arpo.errors import ConfigError
from arpo.runs import RunFolder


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
        ("seed=1", "nothing to train on"),
    ],
)
def test_a_mistake_is_named_before_anything_loads(override, message):
    with pytest.raises(ConfigError, match=message):
        arpo.compose({}, [override])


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
