"""UDApter's two-step method, TS-DT (Malik et al., 2023)."""

import functools
from typing import Any

import torch
from torch import Tensor, nn

from arpo.models import Adapter, add_bottleneck, layers_of, tunings
from arpo.rivals._base import TwoPhaseRival, rivals
from arpo.training import Records, Stage, StageContext, StageLoss, StepBatch, Terms

_BANDWIDTHS = (0.25, 0.5, 1.0, 2.0, 4.0)  # as multiples of the mean squared distance


@tunings.register("udapter")
class StackedAdapters(Adapter):
    """After each block, a domain adapter and then the trained one.

    Attributes:
        domain_down: With `domain_up`, the weights of an `Adapter`. The `UDApter` stage fills them.
    """

    saves_buffers = True
    domain_down: Tensor
    domain_up: Tensor

    def __init__(self, backbone: Any, *, seed: int = 0, width: int = 32) -> None:
        super().__init__(backbone, seed=seed, width=width)
        self.register_buffer("domain_down", torch.zeros(0))
        self.register_buffer("domain_up", torch.zeros(0))

    def adapt(self, body: nn.Module) -> None:
        for index, layer in enumerate(layers_of(body)):
            layer.register_forward_hook(functools.partial(self._add_domain, index))
        super().adapt(body)

    def _add_domain(self, index: int, _: nn.Module, args: Any, output: Any) -> Any:
        if not len(self.domain_up):
            return output
        return add_bottleneck(output, self.domain_down[index], self.domain_up[index])


@rivals.register("udapter")
class UDApter(TwoPhaseRival):
    """Trains the "udapter" tuning's domain adapter, and freezes it under the task adapter.

    It reads no label. It lowers the sum over layers of the multi-kernel MMD between the source's
    rows and the unlabelled ones.

    Args:
        steps: For the domain adapter. None is as many as the trainer's.

    Example:
        >>> corpus = read_corpus("books.tsv", unlabelled="kitchen.tsv")
        >>> model = PromptedModel.from_pretrained("intfloat/e5-small-v2", corpus, tuning="udapter")
        >>> stages = [UDApter(), ClosedFormHead()]
        >>> Trainer(model, corpus, TrainingArguments(steps=2), stages=stages).train()
        >>> bool(model.tuning.domain_up.any())
        True
    """

    name = "udapter"
    reads_unlabelled = True

    def setup(self, context: StageContext) -> None:
        self._tuning(context, StackedAdapters)
        self._require_unlabelled(context)

    def before_tuning(self, context: StageContext) -> Records:
        tuning = self._tuning(context, StackedAdapters)
        options = {"width": tuning.get_config()["width"], "seed": tuning.seed + 1}
        domain_model = context.model.untrained(
            tuning="adapter", tuning_options=options, closed_form_head=False
        )
        record = self._train(
            context, "domain_adapter", domain_model, [_Divergence()], keep_best=False
        )
        weights = domain_model.trained_parameters()
        tuning.domain_down = weights["tuning.down"].detach()
        tuning.domain_up = weights["tuning.up"].detach()
        return dict.fromkeys(context.corpora, record)


class _Divergence(Stage):
    """The loss of the first phase."""

    reads_unlabelled = True
    replaces_task_loss = True

    def loss(self, context: StageContext, task: str) -> StageLoss:
        model = context.model

        def divergence(step: StepBatch) -> Terms:
            new = model.layer_states(model.tasks[task].encode(step.unlabelled))
            return {"task": multi_kernel_mmd(model.layer_states(step.batch), new).sum()}

        return divergence


def multi_kernel_mmd(x: Tensor, y: Tensor) -> Tensor:
    """The unbiased squared MMD of (layers, n, width) from (layers, m, width), for each layer.

    The bandwidths have a gradient too, so shrinking all the states gains nothing.
    """
    n = x.shape[1]
    rows = torch.cat([x, y], 1)
    rows = rows - rows.mean(1, keepdim=True)
    norms = rows.square().sum(-1)
    with torch.autocast(rows.device.type, enabled=False):
        squared = norms[:, :, None] + norms[:, None] - 2 * rows @ rows.mT
    squared = squared / squared.mean((1, 2), keepdim=True).clamp_min(1e-12)
    gram = torch.stack([(-squared / bandwidth).exp() for bandwidth in _BANDWIDTHS]).mean(0)
    return _within(gram[:, :n, :n]) + _within(gram[:, n:, n:]) - 2 * gram[:, :n, n:].mean((1, 2))


def _within(gram: Tensor) -> Tensor:
    """Returns the mean off the diagonal."""
    n = gram.shape[1]
    return (gram.sum((1, 2)) - gram.diagonal(dim1=1, dim2=2).sum(1)) / (n * (n - 1))
