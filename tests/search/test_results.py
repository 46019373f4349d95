import itertools
import math
import operator
import random

import pytest

from arpo.errors import InputError
from arpo.search import Choice, Float, Study
from tests.search.support import GOALS, along_a_line, numbers, run, with_scores

pytestmark = pytest.mark.filterwarnings("error::arpo.errors.ArpoWarning")
SCORES = [(0, 0), (9, 200), (10, 1000), (8, 300)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 1),
        ({"weights": {"gain": 1}}, 2),
        ({"weights": {"gain": 1, "cost": 1}}, 0),
        ({"limits": {"cost": 199}}, 0),
        ({"limits": {"gain": 10}}, 2),
        ({"weights": {"gain": 1}, "limits": {"cost": 200}}, 1),
        ({"among": [0, 2, 3]}, 3),
    ],
)
def test_selection(options, expected):
    study = with_scores(SCORES)
    assert numbers(study.pareto_front()) == [0, 1, 2]
    assert study.best(**options).number == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limits": {"gain": 11}}, "No trial meets the limits .* gain 10"),
        ({"limits": {"costs": 1}}, "Did you mean 'cost'"),
        ({"weights": {"gain": math.nan}}, "finite number"),
        ({"among": [4]}, "no trial 4"),
        ({"among": []}, "None of the trials"),
    ],
)
def test_an_impossible_selection_is_named(options, message):
    with pytest.raises(InputError, match=message):
        with_scores(SCORES).best(**options)


def test_the_knee_does_not_blow_up_a_range_that_is_only_noise():
    scores = [(0.900, 0.50), (0.899, 0.62), (0.898, 0.70), (0.70, 0.40)]
    assert with_scores(scores, {"clean": "max", "attacked": "max"}).best().number == 2


def test_infeasible_trials_count_for_nothing():
    study = with_scores(SCORES, constraints={"cost": (250, 999)})
    assert numbers(study.pareto_front()) == numbers(study.shortlist(3)) == [3]
    assert study.best({"gain": 1}).number == 3
    assert study.hypervolumes({"gain": -1, "cost": 2000}) == [0, 0, 0, 9 * 1700]
    with pytest.raises(InputError, match="No trial meets the study's constraints"):
        with_scores(SCORES, constraints={"gain": (11, None)}).best()


def noisy_bowl(**options):
    """The least true loss is at 0.5, but the trial at 0.2 was lucky."""
    generator = random.Random(0)
    return along_a_line(
        [i / 30 for i in range(31)],
        lambda x: {
            "loss": 50 + 4 * (x - 0.5) ** 2 + (-0.6 if x == 0.2 else generator.gauss(0, 0.1))
        },
        {"loss": "min"},
        **options,
    )


@pytest.mark.parametrize("noise", [{}, {"loss": 0.1}])
def test_the_posterior_sees_through_luck(noise):
    study = noisy_bowl(noise=noise)
    truth = [50 + 4 * (trial.params["x"] - 0.5) ** 2 for trial in study.trials]
    means = [values["loss"] for values in study.posterior().values()]
    scores = [trial.values["loss"] for trial in study.trials]
    assert math.dist(means, truth) < 0.6 * math.dist(scores, truth)
    assert study.best().params["x"] == 0.2
    assert study.best(posterior=True).params["x"] == pytest.approx(0.5, abs=0.12)
    assert study.shortlist(3) == [study.best(posterior=True)]
    assert study.posterior() == noisy_bowl(noise=noise).posterior()


def test_an_outcome_known_to_be_exact_is_believed():
    study = noisy_bowl(noise={"loss": 0})
    assert study.posterior()[6]["loss"] == pytest.approx(study.trials[6].values["loss"], abs=0.02)


def test_few_trials_are_their_own_posterior():
    study = with_scores(SCORES)
    study.ask()
    assert study.posterior() == {trial.number: trial.values for trial in study.trials[:4]}


def test_the_shortlist_passes_over_a_near_twin_of_the_knee():
    study = with_scores([(7, 3), (7.1, 3.3), (10, 6), (0, 0)])
    assert numbers(study.shortlist(2)) == [0, 3]  # (0, 0) adds 1 x 3, and (10, 6) adds 3 x 0.6
    assert numbers(study.shortlist(9)) == [0, 3, 2, 1]


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_hypervolumes_equal_a_count_of_dominated_cells(count):
    generator = random.Random(count)
    scores = [[generator.randint(0, 6) for _ in range(count)] for _ in range(8)]
    scores[2][0] = math.nan
    names = dict.fromkeys("abcd"[:count], "min")
    cells = list(itertools.product(range(5), repeat=count))
    expected = [
        sum(any(all(map(operator.le, row, cell)) for row in scores[:end]) for cell in cells)
        for end in range(1, 9)
    ]
    assert with_scores(scores, names).hypervolumes(dict.fromkeys(names, 5)) == expected


def test_by_default_hypervolume_is_measured_from_beyond_the_worst_trial():
    study = with_scores(SCORES)
    assert study.hypervolumes() == pytest.approx(study.hypervolumes({"gain": -1, "cost": 1100}))


def test_effects_recover_what_each_switch_adds():
    space = {
        "helps": Choice([False, True]),
        "strength": Float(0, 1, when={"helps": True}),
        "nested": Choice([False, True], when={"helps": True}),
        "idle": Choice([True, False]),
        "count": Choice([0, 1]),
    }

    def score(params):
        return {
            "gain": 4 * params.get("strength", 0),
            "cost": params["helps"] + 2 * params.get("nested", 0),
        }

    study = run(Study(space, GOALS, acquisition="random"), 20, score)
    assert study.effects() == {
        "helps": pytest.approx({"gain": 2, "cost": 2}, abs=0.2),
        "nested": pytest.approx({"gain": 0, "cost": 2}, abs=0.2),
        "idle": pytest.approx({"gain": 0, "cost": 0}, abs=0.2),
    }
