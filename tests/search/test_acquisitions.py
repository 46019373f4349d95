"""What every registered acquisition must do, and what each that fits a model must do too."""

import json

import pytest
import torch

from arpo.search import Acquisition, Study, acquisitions
from arpo.search._ehvi import boxes_above, expected_volume
from tests.search.support import GOALS, LINE, SPACE, along_a_line, run, with_scores

pytestmark = pytest.mark.filterwarnings("error::arpo.errors.ArpoWarning")
for_every_acquisition = pytest.mark.parametrize("name", acquisitions.names())
modelled = pytest.mark.parametrize(
    "name", [name for name in acquisitions.names() if acquisitions.create(name).learns]
)
GRID = [0.0, 0.15, 0.3, 0.5, 0.7, 0.85, 1.0]


class ReferenceSpy(Acquisition):
    def scorer(self, observations):
        self.reference = observations.reference


@for_every_acquisition
def test_a_loaded_study_suggests_the_same_and_global_state_is_untouched(name):
    state = torch.get_rng_state()
    first = run(Study(SPACE, GOALS, acquisition=name), 5)
    second = Study(SPACE, GOALS, acquisition=name)
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    suggestion = first.ask()
    assert torch.equal(torch.get_rng_state(), state)
    with torch.random.fork_rng(), torch.inference_mode():
        torch.manual_seed(123)
        assert second.ask() == suggestion
    assert all(("strength" in trial.params) == trial.params["on"] for trial in first.trials)


@modelled
@pytest.mark.parametrize("count", [1, 2, 4])
def test_it_finds_an_optimum_that_the_objectives_share_whatever_their_units(name, count):
    directions = dict(list({"a": "min", "b": "max", "c": "min", "d": "max"}.items())[:count])
    units = {"a": 1e-9, "b": -1e6, "c": 1, "d": -1}
    study = along_a_line(
        GRID,
        lambda x: {key: units[key] * (x - 0.6) ** 2 for key in directions},
        directions,
        acquisition=name,
    )
    assert study.ask().params["x"] == pytest.approx(0.6, abs=0.05)


@modelled
def test_it_stops_at_a_constraint_on_another_outcome(name):
    study = along_a_line(
        GRID,
        lambda x: {"gain": x, "cost": -x, "memory": 100 * x},
        acquisition=name,
        constraints={"memory": (None, 42)},
    )
    assert 0.35 < study.ask().params["x"] < 0.44


@modelled
def test_it_heads_for_feasibility_when_no_trial_has_it(name):
    study = along_a_line(
        GRID[:5],
        lambda x: {"gain": x, "cost": (x - 0.5) ** 2, "size": x},
        acquisition=name,
        constraints={"size": (0.8, None)},
        reference={"gain": 0, "cost": 1},
    )
    assert study.ask().params["x"] > 0.78


@pytest.mark.parametrize("name", ["ehvi", "qlognehvi", "qlogehvi", "hvkg"])
def test_a_batch_fills_different_gaps_of_the_front(name):
    options = {"acquisition": name, "initial": 3, "reference": "worst"}
    study = along_a_line([0, 0.5, 1], lambda x: {"gain": x, "cost": x}, **options)
    low, high = sorted(study.ask().params["x"] for _ in range(2))
    assert 0.1 < low < 0.4 < 0.6 < high < 0.9


@pytest.mark.parametrize("count", [1, 2, 3])
def test_the_closed_form_is_the_mean_of_sampled_gains_in_volume(count):
    generator = torch.Generator().manual_seed(count)
    gains, mean = torch.rand(7, count, generator=generator).double().split([6, 1])
    reference = torch.zeros(count).double()
    deviation = torch.full_like(mean, 0.3)
    got = expected_volume(mean, deviation, *boxes_above(gains, reference))
    # The share of a box that a draw dominates and no gain does.
    draws = mean + deviation * torch.randn(1_000_000, count, generator=generator)
    spots = 2.5 * torch.rand(1_000_000, count, generator=generator)
    won = (spots < draws).all(-1) & ~(spots[:, None] < gains).all(-1).any(-1)
    assert got.item() == pytest.approx(2.5**count * won.double().mean().item(), rel=0.1)


def test_random_points_cover_the_line():
    study = run(Study(LINE, {"y": "max"}, acquisition="random"), 30, lambda p: {"y": p["x"]})
    assert {int(4 * min(trial.params["x"], 0.99)) for trial in study.trials[5:]} == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("worst", [-1, 54]),
        ("alternating", [-1, 54]),
        ("nadir", [3, 24]),
        # Of the first two trials: 0 + 5% of 4, and 50 - 5% of 40. Later ones would only raise it.
        ("percentile", [0.2, 48]),
        ({"gain": 2, "cost": 7}, [2, 7]),
    ],
)
def test_reference_points(reference, expected):
    scores = [(0, 50), (4, 10), (10, 20), (5, 30)]
    spy = ReferenceSpy()
    with_scores(scores, acquisition=spy, reference=reference, initial=2).ask()
    raw = torch.tensor(scores, dtype=torch.float64)
    point = raw.mean(0) + spy.reference * torch.tensor([1, -1]) * raw.std(0)
    assert point.tolist() == pytest.approx(expected)


def test_every_third_trial_measures_from_the_median():
    scores = [(0, 50), (4, 30), (10, 20)]
    spy = ReferenceSpy()
    with_scores(scores, acquisition=spy, initial=2).ask()
    assert spy.reference.tolist() == pytest.approx([-0.1325, 0.2182], abs=1e-4)  # (4, 30), scaled
