"""InfoPrompt (Wu et al., 2023): a prompt for each text, with two mutual-information terms."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from arpo._torch import seeded
from arpo.errors import ConfigError, ExportError, require
from arpo.evaluation import Predictor, fixed_sample
from arpo.models import Prompt, Readout, input_stack, tunings
from arpo.optim import ProcessGroup
from arpo.rivals._base import Rival, rivals
from arpo.rivals._shared_information import TEMPERATURE, SharedInformation
from arpo.training import StageContext, StepBatch, Terms, training_predictor

_GENERATOR_RATE = 0.1  # of the prompt's, which gives the authors' 0.001
_BOTTLENECK_WEIGHT = 0.1
_LOG_DEVIATIONS = (-2.0, 10.0)
_MOST_LOSS = 2.0  # a row whose InfoNCE loss is higher gives no gradient
_ROWS_FOR_SCALE = 64
_NEGATIVES_PER_ROW = 4  # times the rows of the batch


@tunings.register("infoprompt")
class InstancePrompt(Prompt):
    """A small MLP makes each text's prompt, from that text's state without a prompt.

    The shared prompt is the MLP's output bias, and the rest of its output starts at 0.

    Args:
        width: That of the MLP's hidden layer.
    """

    def __init__(self, backbone: Any, *, length: int = 20, seed: int = 0, width: int = 32) -> None:
        super().__init__(backbone, length=length, seed=seed)
        require(width >= 1, f"width must be at least 1, got {width}.")
        size = backbone.config.hidden_size
        self.down = nn.Parameter(torch.randn(size, width, generator=self._generator()) / size**0.5)
        self.up = nn.Parameter(torch.zeros(width, *self.prompt_embeddings.shape))

    def adapt(self, body: nn.Module) -> None:
        # In a tuple, or it would count as part of the tuning.
        self._reader: tuple[Any] = (input_stack(body),)

    @torch.no_grad()
    def unprompted(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        """Returns the mean of each text's last states, as (sequences, width)."""
        (reader,) = self._reader
        states = reader(inputs_embeds=embeddings.to(reader.dtype), attention_mask=mask)[0].float()
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    def prompts_of(self, unprompted: Tensor) -> Tensor:
        """Returns (sequences, length, embedding width)."""
        states = nn.functional.layer_norm(unprompted, unprompted.shape[-1:])
        hidden = nn.functional.gelu(states @ self.down)
        return self.prompt_embeddings + torch.einsum("nh,hlw->nlw", hidden, self.up)

    def row_prefix(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        return self.prompts_of(self.unprompted(embeddings, mask))

    def rates(self) -> dict[nn.Parameter, float]:
        return super().rates() | dict.fromkeys((self.down, self.up), _GENERATOR_RATE)

    def peft_adapter(self, model: Any, base: Any, **options: Any) -> Any:
        raise ExportError("PEFT has no InfoPrompt: its prompts cannot depend on the text")


@rivals.register("infoprompt")
class InfoPrompt(Rival):
    """Adds two InfoNCE terms to the tuning of a prompt.

    "head_information" has the prompt match the head's weights better than the text's own tokens
    do. "representation_information" has it match the state that the head reads, better than it
    matches states without the prompt.

    With the "infoprompt" tuning, the head is also a variational bottleneck, whose KL term is
    "bottleneck". With the "prompt" tuning, all texts share one prompt.

    Args:
        head_weight: The weight of the first term.
        representation_weight: The weight of the second.

    Example:
        >>> corpus = read_corpus("books.tsv")
        >>> name = "intfloat/e5-small-v2"
        >>> model = PromptedModel.from_pretrained(name, corpus, tuning="infoprompt")
        >>> stages = [InfoPrompt(), ClosedFormHead()]
        >>> trainer = Trainer(model, corpus, TrainingArguments(steps=2), stages=stages)
        >>> trainer.train()
        >>> list(trainer.history[0])[:4]
        ['task', 'bottleneck', 'head_information', 'representation_information']
    """

    name = "infoprompt"
    options = ("head_weight", "representation_weight")

    def __init__(self, head_weight: float = 0.1, representation_weight: float = 0.2) -> None:
        weights = head_weight, representation_weight
        are_valid = all(0 <= weight < math.inf for weight in weights)
        require(are_valid, f"Need weights >= 0, got {weights}.")
        self.head_weight = head_weight
        self.representation_weight = representation_weight

    def setup(self, context: StageContext) -> None:
        model = context.model
        if isinstance(model.tuning, InstancePrompt):
            if len(model.tasks_with_readouts) < len(model.tasks):
                raise ConfigError(
                    "InfoPrompt's bottleneck needs a closed-form head. Without one, set "
                    "model.tuning=prompt."
                )
            return
        has_other_options = bool(model.tuning.get_config().keys() - {"length", "seed"})
        if has_other_options or not model.tuning.length:
            raise ConfigError("InfoPrompt needs model.tuning=infoprompt, or model.tuning=prompt.")

    def loss(self, context: StageContext, task: str) -> nn.Module:
        if isinstance(context.model.tuning, InstancePrompt):
            return _InstanceInformation(self, context, task)
        predictor = Predictor.of(context.model, task)
        return SharedInformation(predictor, self.head_weight, self.representation_weight)


class _InstanceInformation(nn.Module):
    """The whole loss. The head's narrow map gives the bottleneck's mean, and this its spread."""

    unit: Tensor

    def __init__(self, stage: InfoPrompt, context: StageContext, task: str) -> None:
        super().__init__()
        predictor = Predictor.of(context.model, task)
        self._predictor = training_predictor(predictor, context.corpora[task], context.args)
        self._stage = stage
        self._context = context
        width, bottleneck_width = self._readout.invariant.shape
        prompt_width = context.model.tuning.prefix().shape[1]
        # The narrow map's scale is arbitrary, so the bottleneck measures it by its starting size.
        rows = fixed_sample(context.corpora[task].train, _ROWS_FOR_SCALE)
        features = context.predictor(task).features(rows)["head"].to(context.model.device)
        means = self._readout(features)[1].detach()
        self.register_buffer("unit", means.square().mean().sqrt().clamp_min(1e-6))
        # It starts near the least noise, as the head is fitted already.
        self.spread = nn.Parameter(torch.zeros(width, bottleneck_width))
        self.spread_bias = nn.Parameter(torch.full((bottleneck_width,), _LOG_DEVIATIONS[0] + 0.5))
        # Not 0, or every row's loss would stay above its cap.
        generator = torch.Generator().manual_seed(context.args.seed)
        self.critic = nn.Parameter(torch.randn(prompt_width, bottleneck_width, generator=generator))

    @property
    def _readout(self) -> Readout:
        readout = self._predictor.model.readout(self._predictor.head)
        assert readout is not None
        return readout

    def forward(self, step: StepBatch) -> Terms:
        context = self._context
        # So that a resumed training draws the same noise.
        with seeded(hash((context.args.seed, context.step, ProcessGroup().rank)) % 2**31):
            return self._terms(step)

    def _terms(self, step: StepBatch) -> Terms:
        tuning: Any = self._predictor.model.tuning
        embeddings = step.embeddings.detach()
        mask = step.batch.attention_mask
        unprompted = tuning.unprompted(embeddings, mask)
        prompts = tuning.prompts_of(unprompted).mean(1)
        with_prompt = self._bottleneck(step.output.z_head)
        without_prompt = self._bottleneck(unprompted)

        noise = with_prompt.rsample() - with_prompt.mean
        logits = step.output.logits + self.unit * noise @ self._readout.weight
        divergence = _from_standard(with_prompt) + _from_standard(without_prompt)
        head_loss = self._head_loss(prompts, embeddings, mask)
        representation_loss = self._representation_loss(prompts, with_prompt, without_prompt)
        return {
            "task": self._predictor.task.losses(logits, step.batch).mean(),
            "bottleneck": _BOTTLENECK_WEIGHT * divergence,
            "head_information": self._stage.head_weight * head_loss,
            "representation_information": self._stage.representation_weight * representation_loss,
        }

    def _bottleneck(self, features: Tensor) -> torch.distributions.Normal:
        standard = self._readout.standardise(features.float())
        log_deviations = (standard @ self.spread + self.spread_bias).clamp(*_LOG_DEVIATIONS)
        mean = standard @ self._readout.invariant / self.unit
        return torch.distributions.Normal(mean, log_deviations.exp(), validate_args=False)

    def _head_loss(self, prompts: Tensor, embeddings: Tensor, mask: Tensor) -> Tensor:
        """The negatives are the text's own tokens. Each output's weights are scored in turn.

        Two labels have opposite weights, so their mean would be 0, and their signs are dropped.
        """
        weights = (self._readout.invariant @ self._readout.weight).detach()
        candidates = torch.cat([prompts[:, None], embeddings.float()], 1)
        width = min(len(weights), candidates.shape[-1])  # a few models' embeddings are narrower
        candidates = nn.functional.normalize(candidates[..., :width], dim=-1)
        scores = (candidates @ nn.functional.normalize(weights[:width], dim=0)).abs() / TEMPERATURE
        is_real = nn.functional.pad(mask, (1, 0), value=1).bool()
        return _capped_info_nce(scores.masked_fill(~is_real[..., None], -torch.inf))

    def _representation_loss(
        self,
        prompts: Tensor,
        with_prompt: torch.distributions.Normal,
        without_prompt: torch.distributions.Normal,
    ) -> Tensor:
        """The negatives are noisy samples of the row's own state without its prompt."""
        negatives = without_prompt.rsample(torch.Size([_NEGATIVES_PER_ROW * len(prompts)]))
        samples = torch.cat([with_prompt.rsample()[None], negatives])
        queries = nn.functional.normalize(prompts.detach(), dim=-1) @ self.critic
        return _capped_info_nce(torch.einsum("snb,nb->ns", samples, queries))


def _from_standard(normal: torch.distributions.Normal) -> Tensor:
    """Returns the mean KL divergence of a coordinate from the standard normal."""
    return ((normal.mean.square() + normal.variance - 1) / 2 - normal.stddev.log()).mean()


def _capped_info_nce(scores: Tensor) -> Tensor:
    """`scores` has the positive first along its second axis, and then the negatives."""
    return (-scores.log_softmax(1)[:, 0]).clamp(max=_MOST_LOSS).mean()
