import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from arpo import DomainInvariantProjection
from arpo.errors import ReliabilityWarning


def sample(rows, seed=0, agreement=0.5):
    """Feature 0 has the label and the domain, and 1 the label alone, with more noise."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=rows)
    domains = np.where(rng.random(rows) < agreement, labels, 1 - labels)
    features = rng.normal(size=(rows, 6))
    features[:, 0] += 3 * labels + 1.5 * domains
    features[:, 1] += 2.5 * labels
    features[:, 2] += domains
    return features, labels, domains


def probe(features, targets):
    return cross_val_score(LogisticRegression(), features, targets, cv=2).mean()


@pytest.mark.parametrize("agreement", [0.5, 0.9])
def test_on_new_rows_the_domain_is_hidden_and_the_label_is_kept(agreement):
    features, labels, domains = sample(1000, agreement=agreement)
    plain, invariant = (
        DomainInvariantProjection(1, independence=weight, penalty=0.1).fit(
            features, labels, domains
        )
        for weight in (0, 10)
    )
    features, labels, domains = sample(3000, seed=1)
    one_label = labels == 0
    assert probe(plain.transform(features[one_label]), domains[one_label]) > 0.65
    assert probe(invariant.transform(features[one_label]), domains[one_label]) < 0.6
    assert probe(invariant.transform(features), labels) > 0.93


def test_with_no_independence_it_is_linear_discriminant_analysis_in_any_units():
    features, labels, domains = sample(400)
    features = features * [1e-4, 1, 1e4, 1, 1, 0] + 5
    projection = DomainInvariantProjection(1, independence=0, penalty=1e-6, balanced=False)
    projected = projection.fit_transform(features, labels, domains=domains)
    expected = LinearDiscriminantAnalysis().fit_transform(features[:, :5], labels)
    assert abs(np.corrcoef(projected[:, 0], expected[:, 0])[0, 1]) > 0.999
    assert projection.components_[0, 5] == 0


def test_a_pipeline_takes_frames_and_names_and_its_clone_repeats_it():
    features, labels, domains = sample(200)
    frame = pd.DataFrame(features.astype("float32"), columns=list("abcdef"))
    labels = pd.Series(np.array(["bad", "good"])[labels])
    domains = pd.Series(np.array(["books", "dvd"])[domains], dtype="category")
    pipeline = make_pipeline(DomainInvariantProjection(independence=0.5), LogisticRegression())
    pipeline.set_output(transform="pandas")
    random_state = torch.get_rng_state()
    with torch.no_grad():
        pipeline.fit(frame, labels, domaininvariantprojection__domains=domains)
    assert torch.equal(random_state, torch.get_rng_state())
    assert pipeline.score(frame, labels) > 0.9

    projected = pipeline[0].transform(frame)
    assert list(projected) == ["domaininvariantprojection0", "domaininvariantprojection1"]
    assert set(projected.dtypes) == {np.dtype("float32")}
    with sklearn.config_context(enable_metadata_routing=True):
        twin = clone(pipeline).fit(frame, labels, domains=domains)
    pd.testing.assert_frame_equal(twin[0].transform(frame), projected)
    with pytest.raises(ValueError, match="feature names"):
        pipeline[0].transform(frame[list("fedcba")])
    with pytest.raises(NotFittedError):
        clone(pipeline[0]).transform(frame)


def test_it_warns_where_the_label_gives_the_domain_away():
    features, labels, domains = sample(40, agreement=1)
    with pytest.warns(ReliabilityWarning, match="only one domain"):
        DomainInvariantProjection(independence=0.5).fit(features, labels, domains)


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({}, {"domains": None}, "domains=..."),
        ({}, {"domains": ["a"] * 8}, "two domains or more"),
        ({}, {"domains": ["a", "b"]}, "8 rows and 2 domains"),
        ({}, {"domains": ["a", np.nan] * 4}, "got nan"),
        ({}, {"domains": pd.Series(["a", pd.NA] * 4, dtype="string")}, "got <NA>"),
        ({}, {"y": [1] * 8}, "two classes or more"),
        ({}, {"y": np.linspace(0, 1, 8)}, "continuous"),
        ({}, {"X": np.full((8, 3), np.inf)}, "infinity"),
        ({}, {"X": np.ones((8, 3))}, "constant"),
        ({"n_components": 9}, {}, "from 1 to n_features=8"),
        ({"independence": -1}, {}, "at least 0"),
        ({"penalty": 0}, {}, "above 0"),
    ],
)
def test_bad_input_gets_a_clear_error(parameters, arguments, message):
    usual = {"X": np.eye(8), "y": [0, 1] * 4, "domains": [0] * 4 + [1] * 4}
    with pytest.raises(ValueError, match=message):
        DomainInvariantProjection(**parameters).fit(**usual | arguments)
