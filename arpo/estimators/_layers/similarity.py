"""The result of `compare_layers`, and its heat map."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch import Tensor

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

_MOST_TICKS = 30


@dataclass(frozen=True, eq=False)
class LayerSimilarity:
    """What `compare_layers` returns.

    Attributes:
        cka: (layers of a, layers of b), in float64. 1 is equal up to a rotation and a scale.
            Unrelated layers give about 0, on either side of it.
        layers_a: The name of each row of `cka`, in the order in which the layers ran.
        layers_b: The name of each column.
        rows: The number of examples that were compared.

    Example:
        >>> model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU())
        >>> similarity = compare_layers(model, model, torch.randn(64, 4).split(16))
        >>> similarity.layers_a, similarity.rows
        (('0', '1'), 64)
    """

    cka: Tensor
    layers_a: tuple[str, ...]
    layers_b: tuple[str, ...]
    rows: int

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draws a heat map on the matplotlib axes, or on a new figure, and returns the axes."""
        if ax is None:
            from matplotlib import pyplot

            _, ax = pyplot.subplots(figsize=(7, 6), layout="constrained")
        image = ax.imshow(
            self.cka.numpy(),
            cmap="magma",
            vmin=0,
            vmax=1,
            origin="lower",
            aspect="auto",
            interpolation="nearest",
        )
        ax.figure.colorbar(image, ax=ax, label="CKA")
        ax.set(xlabel="Layers of model b", ylabel="Layers of model a")
        _name_ticks(ax.xaxis, self.layers_b, rotation=90)
        _name_ticks(ax.yaxis, self.layers_a, rotation=0)
        return ax


def _name_ticks(axis: "Axis", names: tuple[str, ...], rotation: int) -> None:
    step = math.ceil(len(names) / _MOST_TICKS)
    positions = range(0, len(names), step)
    axis.set_ticks(positions, names[::step], rotation=rotation, fontsize=8, parse_math=False)
