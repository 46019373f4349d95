"""Frenzel and Pompe's nearest-neighbour estimate of I(x; y | z), which extends KSG's."""

from torch import Tensor

from arpo.estimators._mi.neighbourhoods import Neighbourhoods


def conditional_ksg(x: Tensor, y: Tensor, given: Tensor, neighbours: int) -> float:
    """Returns the estimate from (n, d) rows, in the maximum norm. x and y may be labels."""
    balls = Neighbourhoods(x, y, given, neighbours=neighbours)
    terms = balls.digamma_of_joint_count() + balls.digamma_of_count(given)
    terms -= balls.digamma_of_count(x, given) + balls.digamma_of_count(y, given)
    return float(terms.mean())
