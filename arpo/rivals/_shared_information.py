"""InfoPrompt's two terms for a prompt that all texts share, each with a bilinear critic."""

from typing import Any

import torch
from torch import Tensor, nn

from arpo._patching import replaced
from arpo.evaluation import Predictor
from arpo.training import StepBatch, Terms
from arpo.types import NO_TOKEN, Batch

TEMPERATURE = 0.1  # of the cosines


class SharedInformation(nn.Module):
    """The negatives are the text's own tokens, and the batch's states without the prompt."""

    def __init__(
        self, predictor: Predictor, head_weight: float, representation_weight: float
    ) -> None:
        super().__init__()
        self._head_weight = head_weight
        self._representation_weight = representation_weight
        self._predictor = predictor
        model = predictor.model
        width = model.tuning.prefix().shape[1]
        # What each critic's matrix adds to the identity. A head reads states of either width.
        widest = max(width, model.backbone.config.hidden_size)
        self.critics = nn.Parameter(torch.zeros(2, width, widest))

    def forward(self, step: StepBatch) -> Terms:
        predictor = self._predictor
        batch = step.batch
        terms: Terms = {}
        tuning = predictor.model.tuning
        prompt = tuning.prefix().mean(0)
        if self._head_weight:
            heads = _head_vectors(predictor, batch).detach().float()
            # Two labels have opposite weights, and no prompt could match both with their signs.
            tokens = self._scores(0, step.embeddings.detach(), heads).abs()
            tokens = tokens.masked_fill(batch.attention_mask[..., None] == 0, -torch.inf)
            loss = _info_nce(self._scores(0, prompt, heads).abs(), tokens.logsumexp(1))
            terms["head_information"] = self._head_weight * loss
        if self._representation_weight:
            with torch.no_grad(), replaced(tuning, "length", 0):
                bare = predictor(batch).z_head
            prompted = self._scores(1, prompt, step.output.z_head)
            others = self._scores(1, prompt, bare)
            loss = _info_nce(prompted, others.logsumexp(0))
            terms["representation_information"] = self._representation_weight * loss
        return terms

    def _scores(self, critic: int, prompts: Tensor, others: Tensor) -> Tensor:
        """Scores each of the (..., width) `prompts` against each of the (n, any width) `others`."""
        change = self.critics[critic, :, : others.shape[1]]
        matrix = torch.eye(*change.shape, device=change.device) + change / len(change) ** 0.5
        left = nn.functional.normalize(prompts, dim=-1)
        right = nn.functional.normalize(others, dim=-1)
        return (left @ (matrix @ right.T)).float() / TEMPERATURE


def _info_nce(positive: Tensor, negatives: Tensor) -> Tensor:
    """`negatives` is the log of the sum of their exponentials."""
    return nn.functional.softplus(negatives - positive).mean()


def _head_vectors(predictor: Predictor, batch: Batch) -> Tensor:
    """Returns the (outputs, width) weights that give each logit."""
    model = predictor.model
    index = predictor.head
    head = predictor.task.head
    network: Any = model.networks[index]
    readout = model.readout(index)
    if readout is not None:
        return (readout.invariant @ readout.weight).T
    if not head.is_trained:
        answers = batch.answers
        tokens = list(head.words) if answers is None else answers[answers != NO_TOKEN]
        return network.get_output_embeddings().weight[tokens]
    module = getattr(model.linears, str(index), network)
    return [weight for weight in module.parameters() if weight.ndim == 2][-1]
