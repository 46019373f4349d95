"""`estimate_mi`'s critic for labels: it starts as a linear classifier, and learns the rest."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from arpo.estimators._mi.critics import network
from arpo.estimators._mi.fitting import Sample

_HIDDEN = 128
_RIDGES = (1e-1, 1e-3, 1e-6, 1e-8)
_FIRST_CHANCE_LOGIT = -3.0


class ClassifierStart(nn.Module):
    """Scores a pair as log q(label | x) - log p(label), for a classifier q.

    q leaves a learnt share of the labels to chance. Without that share, a few wrong labels would
    keep the classifier from ever growing sharp. The linear part is fitted to `train`, under the
    ridge that does best on `validation`. A network, which starts at zero, is added to its logits.
    """

    log_prior: Tensor

    def __init__(self, train: Sample, validation: Sample, classes: int) -> None:
        super().__init__()
        counts = torch.bincount(train.y[:, 0], minlength=classes) + 1.0
        self.register_buffer("log_prior", (counts / counts.sum()).log())
        self.linear = nn.Linear(train.x.shape[1], classes)
        self.correction = network(train.x.shape[1], _HIDDEN, classes)
        self.chance_logit = nn.Parameter(torch.tensor(_FIRST_CHANCE_LOGIT))
        for weight in (*self.linear.parameters(), *self.correction[-1].parameters()):
            nn.init.zeros_(weight)

        losses = []
        states = []
        for ridge in _RIDGES:
            self._fit_linear(train, ridge)
            with torch.no_grad():
                losses.append(float(self._linear_loss(validation).nan_to_num(torch.inf)))
            states.append(copy.deepcopy(self.state_dict()))
        self.load_state_dict(states[losses.index(min(losses))])

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self._log_ratios(self.linear(x) + self.correction(x)) @ y.mT

    def _log_ratios(self, logits: Tensor) -> Tensor:
        informed = (logits + self.log_prior).log_softmax(-1) - self.log_prior
        return torch.logaddexp(
            informed + logsigmoid(-self.chance_logit), logsigmoid(self.chance_logit)
        )

    def _linear_loss(self, sample: Sample) -> Tensor:
        return -self._log_ratios(self.linear(sample.x)).gather(-1, sample.y).mean()

    def _fit_linear(self, train: Sample, ridge: float) -> None:
        weights = [*self.linear.parameters(), self.chance_logit]
        optimiser = torch.optim.LBFGS(
            weights, max_iter=100, history_size=20, line_search_fn="strong_wolfe"
        )

        def closure() -> Tensor:
            optimiser.zero_grad()
            # The last term keeps the chance logit where it still has a gradient.
            loss = (
                self._linear_loss(train)
                + ridge * self.linear.weight.square().sum()
                + 1e-4 * (self.chance_logit - _FIRST_CHANCE_LOGIT) ** 2
            )
            loss.backward()
            return loss.detach()

        optimiser.step(closure)
