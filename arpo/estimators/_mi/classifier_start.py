"""`estimate_mi`'s critic for labels: it starts as a linear classifier, and learns the rest."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from arpo.estimators._mi.critics import network

_RIDGES = (1e-1, 1e-3, 1e-6, 1e-8)


class ClassifierStart(nn.Module):
    """log q(label | x) - log p(label), where q leaves a learnt share of the labels to chance.

    Without that share, a few wrong labels would keep the classifier from ever growing sharp.
    The linear part is fitted to `train`, under the ridge that does best on `validation`.
    """

    log_prior: Tensor

    def __init__(
        self, train: tuple[Tensor, Tensor], validation: tuple[Tensor, Tensor], classes: int
    ) -> None:
        super().__init__()
        x, labels = train
        counts = torch.bincount(labels[:, 0], minlength=classes) + 1.0
        self.register_buffer("log_prior", (counts / counts.sum()).log())
        self.linear, self.bend = nn.Linear(x.shape[1], classes), network(x.shape[1], 128, classes)
        self.chance = nn.Parameter(torch.tensor(-3.0))
        for weight in (*self.linear.parameters(), *self.bend[-1].parameters()):
            nn.init.zeros_(weight)

        fits = []
        for ridge in _RIDGES:
            self._fit_linear(x, labels, ridge)
            with torch.no_grad():
                fits.append(
                    (
                        float(self._linear_loss(*validation).nan_to_num(torch.inf)),
                        copy.deepcopy(self.state_dict()),
                    )
                )
        self.load_state_dict(min(fits, key=lambda fit: fit[0])[1])

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self._log_ratios(self.linear(x) + self.bend(x)) @ y.mT

    def _log_ratios(self, logits: Tensor) -> Tensor:
        informed = (logits + self.log_prior).log_softmax(-1) - self.log_prior
        return torch.logaddexp(informed + logsigmoid(-self.chance), logsigmoid(self.chance))

    def _linear_loss(self, x: Tensor, labels: Tensor) -> Tensor:
        return -self._log_ratios(self.linear(x)).gather(-1, labels).mean()

    def _fit_linear(self, x: Tensor, labels: Tensor, ridge: float) -> None:
        weights = [*self.linear.parameters(), self.chance]
        optimiser = torch.optim.LBFGS(
            weights, max_iter=100, history_size=20, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            optimiser.zero_grad()
            # The pull on `chance` keeps it where it still has a gradient.
            value = (
                self._linear_loss(x, labels)
                + ridge * self.linear.weight.square().sum()
                + 1e-4 * (self.chance + 3) ** 2
            )
            value.backward()
            return value.detach()

        optimiser.step(loss)
