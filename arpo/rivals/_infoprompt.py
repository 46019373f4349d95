"""InfoPrompt (Wu et al., 2023): prompt tuning with two mutual-information terms."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from arpo._patching import replaced
from arpo.errors import ConfigError, require
from arpo.evaluation import Predictor
from arpo.rivals._base import Rival, rivals
from arpo.training import StageContext, StepBatch, Terms
from arpo.types import NO_TOKEN, Batch

_TEMPERATURE = 0.1


@rivals.register("infoprompt")
class InfoPrompt(Rival):
    """Adds two InfoNCE terms to the tuning of a prompt, each with a bilinear critic.

    "head_information" has the prompt match the head's weights better than the text's own tokens
    do. "representation_information" has it match the state that the head reads, better than it
    matches the states of the batch's rows without the prompt.

    Args:
        head_weight: The weight of the first term.
        representation_weight: The weight of the second.

    Example:
        >>> corpus = read_corpus("books.tsv")
        >>> model = PromptedModel.from_pretrained("intfloat/e5-small-v2", corpus, tuning="prompt")
        >>> stages = [InfoPrompt(), ClosedFormHead()]
        >>> trainer = Trainer(model, corpus, TrainingArguments(steps=2), stages=stages)
        >>> trainer.train()
        >>> list(trainer.history[0])[:3]
        ['task', 'head_information', 'representation_information']
    """

    name = "infoprompt"
    options = ("head_weight", "representation_weight")

    def __init__(self, head_weight: float = 0.1, representation_weight: float = 0.05) -> None:
        weights = head_weight, representation_weight
        are_valid = all(0 <= weight < math.inf for weight in weights)
        require(are_valid, f"Need weights >= 0, got {weights}.")
        self.head_weight = head_weight
        self.representation_weight = representation_weight

    def setup(self, context: StageContext) -> None:
        tuning = context.model.tuning
        has_other_options = bool(tuning.get_config().keys() - {"length", "seed"})
        if has_other_options or not tuning.length:
            raise ConfigError("InfoPrompt needs a plain prompt (model.tuning=prompt).")

    def loss(self, context: StageContext, task: str) -> nn.Module:
        return _Information(self, Predictor.of(context.model, task))


class _Information(nn.Module):
    def __init__(self, stage: InfoPrompt, predictor: Predictor) -> None:
        super().__init__()
        self._stage = stage
        self._predictor = predictor
        model = predictor.model
        width = model.tuning.prefix().shape[1]
        # What each critic's matrix adds to the identity. A head reads states of either width.
        widest = max(width, model.backbone.config.hidden_size)
        self.critics = nn.Parameter(torch.zeros(2, width, widest))

    def forward(self, step: StepBatch) -> Terms:
        predictor = self._predictor
        stage = self._stage
        batch = step.batch
        terms: Terms = {}
        tuning = predictor.model.tuning
        prompt = tuning.prefix().mean(0)
        if stage.head_weight:
            heads = _head_vectors(predictor, batch).detach().float()
            # Two labels have opposite weights, and no prompt could match both with their signs.
            tokens = self._scores(0, step.embeddings.detach(), heads).abs()
            tokens = tokens.masked_fill(batch.attention_mask[..., None] == 0, -torch.inf)
            loss = _info_nce(self._scores(0, prompt, heads).abs(), tokens.logsumexp(1))
            terms["head_information"] = stage.head_weight * loss
        if stage.representation_weight:
            with torch.no_grad(), replaced(tuning, "length", 0):
                bare = predictor(batch).z_head
            prompted = self._scores(1, prompt, step.output.z_head)
            others = self._scores(1, prompt, bare)
            loss = _info_nce(prompted, others.logsumexp(0))
            terms["representation_information"] = stage.representation_weight * loss
        return terms

    def _scores(self, critic: int, prompts: Tensor, others: Tensor) -> Tensor:
        """Scores each of the (..., width) `prompts` against each of the (n, any width) `others`."""
        change = self.critics[critic, :, : others.shape[1]]
        matrix = torch.eye(*change.shape, device=change.device) + change / len(change) ** 0.5
        left = nn.functional.normalize(prompts, dim=-1)
        right = nn.functional.normalize(others, dim=-1)
        return (left @ (matrix @ right.T)).float() / _TEMPERATURE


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
