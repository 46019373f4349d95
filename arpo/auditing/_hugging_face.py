"""A sequence classifier of transformers, or a PEFT adapter on one, as a white-box `Classifier`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from arpo.auditing._queries import Classifier, MergeLogits
from arpo.errors import ConfigError, InputError
from arpo.evaluation import Predictor
from arpo.models import REFUSALS, agree, load_tokenizer, loading, positions_of
from arpo.tasks import Task, Tokeniser
from arpo.types import Batch, Example, ModelOutput

_BATCH_TOKENS_ON_CPU = 1024
_BATCH_TOKENS_ON_ACCELERATORS = 16_384
_NO_LIMIT = 10**5  # a length from here up means that the model states none
_DEFAULT_MAX_LENGTH = 512
_SAMPLE = [Example("It works."), Example("The second one came late, and was dull.")]


class HuggingFace(Classifier):
    """Runs the network's stock forward pass.

    It has as much of `PromptedModel`'s interface as `Predictor` needs for PGD and the probes.
    """

    is_split = False

    def __init__(self, network: Any, tokenizer: Any = None) -> None:
        config = network.config
        if tokenizer is None:
            with loading(config.name_or_path or "of this object. Pass tokenizer="):
                tokenizer = load_tokenizer(config.name_or_path)
        if not tokenizer.is_fast:
            raise ConfigError("The model needs a fast tokenizer. Or pass a function of texts.")
        self._network = network
        self.device = network.device
        self.sources = [config.name_or_path, tokenizer.name_or_path]
        self.labels = [config.id2label[index] for index in sorted(config.id2label)]
        self.multi_label = config.problem_type == "multi_label_classification"
        max_length = _max_length(network, tokenizer)
        self.tokeniser = Tokeniser(tokenizer, "encoder", max_length, max_length, self.device)
        self.tokeniser.separator = ""
        self._merge: MergeLogits = lambda logits: logits
        self._detect_abilities()

    @torch.no_grad()
    def _detect_abilities(self) -> None:
        """Finds whether padding, or embeddings in place of ids, leave the logits as they are."""
        batch = self._pad(self.tokeniser.whole(_SAMPLE))
        expected = self._run_one_by_one(batch, None).logits
        if expected.ndim != 2 or expected.shape[1] < 2:
            raise InputError(
                f"This {type(self._network).__name__} does not give a logit for each class."
            )

        def agrees(run: Callable[[Batch, Tensor | None], ModelOutput], *, embed: bool) -> bool:
            try:
                logits = run(batch, self.embed(batch) if embed else None).logits
                # The check is relative, and the logits may be near 0.
                return agree(logits + 1, expected + 1, self._network.dtype)
            except REFUSALS:
                return False

        # A causal classifier may take padding for its last token.
        self._can_pad_ids = agrees(self._run_padded, embed=False)
        self._can_pad_embeddings = False
        if self._can_pad_ids:
            self._can_pad_embeddings = agrees(self._run_padded, embed=True)
        if self._can_pad_embeddings:
            self._takes_embeddings = True
        else:
            self._takes_embeddings = agrees(self._run_one_by_one, embed=True)

    @torch.no_grad()
    def logits(self, rows: Sequence[Example]) -> Tensor:
        sequences = [self.tokeniser.cut(tokens) for tokens in self.tokeniser.leading(rows)]
        order = sorted(range(len(rows)), key=lambda index: len(sequences[index]))
        batches = self._batches([sequences[index] for index in order])
        logits = torch.cat([self._run(batch, None).logits.cpu() for batch in batches])
        return logits[torch.tensor(order).argsort()]

    def white_box(self, task: Task, merge: MergeLogits) -> Predictor | None:
        self._merge = merge
        return Predictor(self, task) if self._takes_embeddings else None  # type: ignore[arg-type]

    def readout(self, head: int) -> None:
        return None

    def embed(self, batch: Batch) -> Tensor:
        return self._network.get_input_embeddings()(batch.input_ids).float()

    def __call__(
        self, batch: Batch, embeddings: Tensor | None = None, head: int = 0
    ) -> ModelOutput:
        """Returns the logits of the task's labels, with the mean last state as the features."""
        out = self._run(batch, embeddings)
        return out._replace(logits=self._merge(out.logits))

    def _batches(self, sequences: Sequence[Any]) -> Iterator[Batch]:
        """Yields the sequences, which must be sorted by length, in batches of similar size."""
        is_cpu = self.device.type == "cpu"
        batch_tokens = _BATCH_TOKENS_ON_CPU if is_cpu else _BATCH_TOKENS_ON_ACCELERATORS
        group = []
        for tokens in sequences:
            group.append(tokens)
            if len(group) * len(tokens) >= batch_tokens:
                yield self._pad(group)
                group = []
        if group:
            yield self._pad(group)

    def _pad(self, sequences: Sequence[Any]) -> Batch:
        return self.tokeniser.batch([[tokens] for tokens in sequences], torch.empty(0))

    def _run(self, batch: Batch, embeddings: Tensor | None) -> ModelOutput:
        can_pad = self._can_pad_ids if embeddings is None else self._can_pad_embeddings
        if can_pad:
            return self._run_padded(batch, embeddings)
        return self._run_one_by_one(batch, embeddings)

    def _run_one_by_one(self, batch: Batch, embeddings: Tensor | None) -> ModelOutput:
        outputs = []
        types = batch.token_type_ids
        for row, length in enumerate(batch.attention_mask.sum(1).tolist()):
            unpadded = (slice(row, row + 1), slice(length))
            single = batch._replace(
                input_ids=batch.input_ids[unpadded],
                attention_mask=batch.attention_mask[unpadded],
                token_type_ids=None if types is None else types[unpadded],
            )
            single_embeddings = None if embeddings is None else embeddings[unpadded]
            outputs.append(self._run_padded(single, single_embeddings))
        logits = torch.cat([out.logits for out in outputs])
        features = torch.cat([out.z_head for out in outputs])
        return ModelOutput(logits, features, None, None)

    def _run_padded(self, batch: Batch, embeddings: Tensor | None) -> ModelOutput:
        mask = batch.attention_mask
        if embeddings is None:
            inputs = {"input_ids": batch.input_ids}
        else:
            inputs = {"inputs_embeds": embeddings.to(self._network.dtype)}
        if batch.token_type_ids is not None:
            inputs["token_type_ids"] = batch.token_type_ids
        out = self._network(**inputs, attention_mask=mask, output_hidden_states=True)
        if getattr(out, "logits", None) is None:
            raise InputError(f"A {type(self._network).__name__} has no classification head.")
        layers = out.get("hidden_states")
        if not layers:  # an encoder-decoder
            layers = out["encoder_hidden_states"]
        states = layers[-1][:, -mask.shape[1] :]  # without any prompt
        mean = (states.float() * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return ModelOutput(out.logits.float(), mean, None, None)


def _max_length(network: Any, tokenizer: Any) -> int:
    """Returns the most tokens of a text that the network can read, after any PEFT prompt."""
    import transformers

    peft_config = getattr(network, "active_peft_config", None)
    prompt_length = getattr(peft_config, "num_virtual_tokens", 0)
    is_encoder = type(network.config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    positions = positions_of(network.config, "encoder" if is_encoder else "causal")
    length = min(positions - prompt_length, tokenizer.model_max_length)
    return length if length < _NO_LIMIT else _DEFAULT_MAX_LENGTH
