import torch
from torch import Tensor

from arpo.errors import require
from arpo.estimators import _inputs
from arpo.estimators._mi.base import MIEstimator, MIOutput, mi_estimators
from arpo.estimators._mi.counts import adjusted_mi
from arpo.estimators._mi.neighbourhoods import Neighbourhoods
from arpo.kernels import cast_like


@mi_estimators.register("ksg")
class KSG(MIEstimator):
    """Kraskov, Stögbauer and Grassberger's nearest-neighbour estimate, in the maximum norm.

    Nothing is trained. It is good up to a few dimensions of comparable scale. Where rows tie, as
    labels do, all ties count as neighbours. Between two sets of labels, it is the MI of their
    counts, adjusted for chance. It is NaN where a row holds NaN or infinity.

    Args:
        dim_x: The number of features of x. It serves only to check the input.
        dim_y: The same for y.
        neighbours: More give less variance, and more bias.

    Example:
        >>> x, noise = torch.randn(2, 200, 3)
        >>> bool(KSG()(x, x + noise).estimate > 0.3)
        True
    """

    differentiable = False
    invariances = frozenset({"shift", "row_order", "swap"})

    def __init__(
        self, dim_x: int | None = None, dim_y: int | None = None, *, neighbours: int = 5
    ) -> None:
        super().__init__(dim_x, dim_y)
        require(neighbours >= 1, f"neighbours must be at least 1, got {neighbours}.")
        self.neighbours = neighbours

    @torch.no_grad()
    def compute(self, x: Tensor, y: Tensor) -> MIOutput:
        n = x.shape[-2]
        if _inputs.is_labels(x) and _inputs.is_labels(y):
            values = list(map(adjusted_mi, x.reshape(-1, n).cpu(), y.reshape(-1, n).cpu()))
            estimate = torch.tensor(values).view(x.shape[:-2])
        else:
            estimate = self._terms(x, y).mean(-1)
        zero_or_nan = _inputs.zero_like(x * 0, y * 0)  # NaN where a row is not finite
        estimate = cast_like(estimate, zero_or_nan) + zero_or_nan
        return MIOutput(estimate, torch.zeros_like(estimate))

    def _terms(self, x: Tensor, y: Tensor) -> Tensor:
        """Returns the term of each row. The estimate is their mean."""
        balls = Neighbourhoods(x, y, neighbours=self.neighbours)
        terms = (
            balls.digamma_of_joint_count() - balls.digamma_of_count(x) - balls.digamma_of_count(y)
        )
        terms = terms + terms.new_tensor(x.shape[-2]).digamma()
        # A row that is alone with its label says nothing either way.
        return terms.masked_fill(balls.is_alone.to(terms.device), 0)
