"""Critics score every pairing: (..., n, dx), (..., m, dy) -> (..., n, m)."""

from torch import Tensor, nn

from arpo.registry import Registry

critics: Registry[nn.Module] = Registry("critic")


def network(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    """Returns a multi-layer perceptron with two hidden layers."""
    return nn.Sequential(
        nn.Linear(inputs, hidden),
        nn.SiLU(),
        nn.Linear(hidden, hidden),
        nn.SiLU(),
        nn.Linear(hidden, outputs),
    )


class DotProductCritic(nn.Module):
    """A critic whose scores are dot products. InfoNCE then needs no matrix of them."""

    def embed(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the (..., n, d) and (..., m, d) rows whose products are the scores."""
        raise NotImplementedError

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        from_x, from_y = self.embed(x, y)
        return from_x @ from_y.mT


@critics.register("separable")
class Separable(DotProductCritic):
    """Scores f(x) . g(y). Each row passes through a network once, so large batches are cheap."""

    def __init__(self, dim_x: int, dim_y: int, hidden: int) -> None:
        super().__init__()
        self.embed_x = network(dim_x, hidden, 32)
        self.embed_y = network(dim_y, hidden, 32)

    def embed(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return self.embed_x(x), self.embed_y(y)


@critics.register("joint")
class Joint(nn.Module):
    """Runs one network on each pair. It is the most flexible, and holds n * m * hidden values."""

    def __init__(self, dim_x: int, dim_y: int, hidden: int) -> None:
        super().__init__()
        self.from_x = nn.Linear(dim_x, hidden)
        self.from_y = nn.Linear(dim_y, hidden, bias=False)
        self.score = nn.Sequential(
            nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU(), nn.Linear(hidden, 1)
        )

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        pairs = self.from_x(x)[..., :, None, :] + self.from_y(y)[..., None, :, :]
        return self.score(pairs)[..., 0]


@critics.register("bilinear")
class Bilinear(DotProductCritic):
    """Scores (W x + b) . y. It sees only linear dependence, and cannot overfit much."""

    def __init__(self, dim_x: int, dim_y: int, hidden: int) -> None:
        super().__init__()
        self.project = nn.Linear(dim_x, dim_y)

    def embed(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return self.project(x), y
