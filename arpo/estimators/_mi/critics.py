"""Critics score every pairing: (..., n, dx), (..., m, dy) -> (..., n, m)."""

from torch import Tensor, nn

from arpo.registry import Registry

critics: Registry[nn.Module] = Registry("critic")


def network(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, hidden),
        nn.SiLU(),
        nn.Linear(hidden, hidden),
        nn.SiLU(),
        nn.Linear(hidden, outputs),
    )


@critics.register("separable")
class Separable(nn.Module):
    """f(x) . g(y). Each row passes through a network once, so large batches are cheap."""

    def __init__(self, dim_x: int, dim_y: int, hidden: int) -> None:
        super().__init__()
        self.embed_x, self.embed_y = network(dim_x, hidden, 32), network(dim_y, hidden, 32)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self.embed_x(x) @ self.embed_y(y).mT


@critics.register("joint")
class Joint(nn.Module):
    """One network on each pair: the most flexible critic, at n * m * hidden values."""

    def __init__(self, dim_x: int, dim_y: int, hidden: int) -> None:
        super().__init__()
        self.from_x, self.from_y = nn.Linear(dim_x, hidden), nn.Linear(dim_y, hidden, bias=False)
        self.score = nn.Sequential(
            nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU(), nn.Linear(hidden, 1)
        )

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self.score(self.from_x(x)[..., :, None, :] + self.from_y(y)[..., None, :, :])[..., 0]


@critics.register("bilinear")
class Bilinear(nn.Module):
    """(W x + b) . y. It sees only linear dependence, and cannot overfit much."""

    def __init__(self, dim_x: int, dim_y: int, hidden: int) -> None:
        super().__init__()
        self.project = nn.Linear(dim_x, dim_y)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self.project(x) @ y.mT
