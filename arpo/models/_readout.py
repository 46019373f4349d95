"""A head that reads the pooled state through a narrow linear map."""

import torch
from torch import Tensor, nn


class Readout(nn.Module):
    """Standardises (rows, width) features, maps them to DI and DS, and DI to the logits.

    It is linear throughout, so it exports as one layer. It is fitted before training starts, and
    `load` gives it the widths that the fit chose.

    Args:
        bias: False where transformers' own head has none, as on a causal model. The features' part
            along their mean then stands in for the constant 1.
    """

    centre: Tensor
    scale: Tensor

    def __init__(self, width: int, outputs: int, *, bias: bool = True) -> None:
        super().__init__()
        self.has_bias = bias
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.invariant = nn.Parameter(torch.eye(width, outputs))
        self.specific = nn.Parameter(torch.zeros(width, 0))
        self.weight = nn.Parameter(torch.zeros(outputs, outputs))
        self.bias = nn.Parameter(torch.zeros(outputs))

    @property
    def is_split(self) -> bool:
        return self.specific.shape[1] > 0

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the logits, DI and DS."""
        with torch.autocast(features.device.type, enabled=False):
            standard = self.standardise(features)
            invariant = standard @ self.invariant
            logits = invariant @ self.weight + self._one(features) * self.bias
            return logits, invariant, standard @ self.specific

    def standardise(self, features: Tensor) -> Tensor:
        return (features - self._one(features) * self.centre) / self.scale

    def fit_scale(self, features: Tensor, weights: Tensor) -> None:
        """Gives each feature the same variance, and a row the mean length 1.

        The maps' entries are then large beside a step of the optimiser, which keeps tuning from
        undoing the penalty that they were fitted under.
        """
        self.centre.copy_(weights @ features)
        variance = weights @ (features - self._one(features) * self.centre).square()
        floor = 1e-3 * variance.mean() + 1e-12
        self.scale.copy_((len(variance) * variance.clamp_min(floor)).sqrt())

    def load(self, weights: dict[str, Tensor]) -> None:
        """Takes weights of any width. With no "specific" among them, nothing is split."""
        weights = {"specific": self.specific[:, :0]} | weights
        for name in ("invariant", "specific", "weight"):
            parameter = getattr(self, name)
            if name in weights and weights[name].shape != parameter.shape:
                parameter.data = parameter.new_zeros(weights[name].shape)
        self.load_state_dict(weights)

    def _one(self, features: Tensor) -> Tensor | float:
        """Returns the constant 1, or what stands in for it in a head with no bias."""
        if self.has_bias:
            return 1.0
        return features @ self.centre[:, None] / self.centre.square().sum().clamp_min(1e-12)
