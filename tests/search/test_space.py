import torch

from arpo.search import Choice, Float, Int
from arpo.search._space import Space

NESTED = Space(
    {
        "on": Choice([False, True]),
        # Its middle value has the coordinate that it also has where it does not exist.
        "depth": Int(1, 3, when={"on": True}),
        "kind": Choice(["a", "b", "c"], when={"depth": 2}),
        "rate": Float(1e-3, 1, log=True, when={"kind": "b"}),
        "size": Float(0, 1, step=0.25),
    }
)


def test_many_points_are_snapped_as_each_would_be_alone():
    cube = NESTED.sobol(256, seed=0)
    points = NESTED.snap(cube)
    trials = [NESTED.decode(row) for row in cube.tolist()]
    assert points == [NESTED.encode(params) for params in trials]
    exists = [[name in params for name in NESTED.axes] for params in trials]
    assert NESTED.conditions.active(NESTED.stack(points)).tolist() == exists


def test_a_single_change_keeps_the_rest_and_may_take_a_strength_from_a_donor():
    space = Space(
        {
            "a": Choice([False, True]),
            "s": Float(0, 1, when={"a": True}),
            "b": Choice([False, True]),
            "t": Float(0, 1, when={"b": True}),
        }
    )
    start = space.stack([space.encode({"a": True, "s": 0.125, "b": False})])
    donor = space.stack([space.encode({"a": False, "b": True, "t": 0.875})])
    with torch.random.fork_rng():
        torch.manual_seed(0)
        points = space.single_changes(start, 200, donors=torch.cat([start, donor]))
    switched_on = [params for params in map(space.decode, points) if params["b"]]
    assert {params["s"] for params in switched_on} == {0.125}
    donated = [params["t"] == 0.875 for params in switched_on]
    assert 0.25 < sum(donated) / len(donated) < 0.75
