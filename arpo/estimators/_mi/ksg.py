import torch
from torch import Tensor

from arpo.errors import require
from arpo.estimators import _inputs
from arpo.estimators._mi.base import MIEstimator, MIOutput, mi_estimators
from arpo.estimators._mi.counts import adjusted_mi
from arpo.kernels import cast_like, in_float64

_PAIRS_AT_ONCE = 2**21


@mi_estimators.register("ksg")
class KSG(MIEstimator):
    """Kraskov, Stögbauer and Grassberger's nearest-neighbour estimate, in the maximum norm.

    Nothing is trained. It is good up to a few dimensions of comparable scale. Where rows tie, as
    labels do, all ties count as neighbours. Between two sets of labels, it is the MI of their
    counts, adjusted for chance. It is NaN where a row holds NaN or infinity.

    Args:
        dim_x: Only checked.
        dim_y: The same.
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
            items = zip(x.reshape(-1, n).cpu(), y.reshape(-1, n).cpu(), strict=True)
            estimate = torch.tensor([adjusted_mi(a, b) for a, b in items]).view(x.shape[:-2])
        else:
            step = max(1, _PAIRS_AT_ONCE // x[..., 0].numel())
            rows = [self._per_row(x, y, slice(i, i + step)) for i in range(0, n, step)]
            estimate = torch.cat(rows, -1).mean(-1)
        zero = _inputs.zero_like(x * 0, y * 0)  # or NaN
        estimate = cast_like(estimate, zero) + zero
        return MIOutput(estimate, torch.zeros_like(estimate))

    def _per_row(self, x: Tensor, y: Tensor, rows: slice) -> Tensor:
        in_x, in_y = _distances(x, rows), _distances(y, rows)
        joint = torch.maximum(in_x, in_y)
        # Each row is its own nearest neighbour. A rare label may offer fewer than were asked for.
        nearest = joint.topk(min(self.neighbours + 1, joint.shape[-1]), largest=False).values
        radius = nearest.nan_to_num(posinf=0).amax(-1, keepdim=True)
        radius = radius.clamp_min(torch.finfo(radius.dtype).tiny)
        inside = [in_float64((d < radius).sum(-1)).digamma() for d in (joint, in_x, in_y)]
        terms = inside[0] - inside[1] - inside[2] + inside[0].new_tensor(joint.shape[-1]).digamma()
        # A row that is alone with its label says nothing either way.
        return terms.masked_fill(nearest[..., 1].isinf().to(terms.device), 0)


def _distances(x: Tensor, rows: slice) -> Tensor:
    if _inputs.is_labels(x):
        return torch.where(x[..., rows, :] == x.mT, 0.0, torch.inf)
    return torch.cdist(x[..., rows, :], x, p=torch.inf)
