"""Runs batches through a backbone, its tuning and its heads."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from arpo.errors import ConfigError
from arpo.models import _weights
from arpo.models._adapters import TOKENWISE
from arpo.models._backbone import Backbone, light_copy
from arpo.models._causal import CausalPasses, pack_limit
from arpo.models._encoders import EncoderDecoderPasses, EncoderPasses, PooledPasses
from arpo.models._grouping import Group, length_groups, run_in_groups, sequence_keys
from arpo.models._layer_states import TuningHeadPasses, pooled_by_layer
from arpo.models._layers import body_of, recompute_layers
from arpo.models._lower_layers import Halves, StateCache, cut_in_two
from arpo.models._packing import find_packing
from arpo.models._passes import Passes, Sequences
from arpo.models._readout import Readout
from arpo.models._stock_checks import REFUSALS, sample_ids
from arpo.models._stock_head import can_pool
from arpo.models._tunings import Tuning
from arpo.types import Batch, Head, ModelOutput

_SAMPLE_TOKENS = 4


class TunedNetwork(nn.Module):
    """Works on a light copy of `networks`, which stay as they were for the next model.

    Args:
        networks: One for each head, all on one body.
        readouts: The indices of the heads that are a `Readout` of the pooled state, in place of
            the network's stock head.
        longest: The most tokens in a sequence, the prefix included.

    Attributes:
        tokens_seen: Real tokens pushed through the backbone. A pass with no gradient counts half.
        halves: The body below the tuned layers and above them, where it can be cut there.
        is_split: Whether its output has DI and DS features.
    """

    def __init__(
        self,
        backbone: Backbone,
        networks: nn.ModuleList,
        heads: Sequence[Head],
        tuning: Tuning,
        readouts: Collection[int],
        longest: int,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.heads = list(heads)
        self.tokens_seen = 0.0
        self.networks = light_copy(networks)
        self.tuning = tuning
        self.device = self.body.device
        self._dtype = self.body.get_input_embeddings().weight.dtype
        # A prefix that differs by row goes through the passes as part of the text.
        self._row_slots = tuning.length if tuning.has_row_prefix else 0

        self._add_heads(readouts)
        tuning.adapt(self.body)
        is_all_pooled = backbone.family == "encoder" and len(self.readouts) == len(heads)
        # PEFT cannot add a layer behind a prompt, so an export needs the last one for the pooling.
        self.skips_last_layer = (
            is_all_pooled
            and backbone.pooling == "mean"
            and tuning.length > 0
            and can_pool(backbone.config)
            and backbone.config.num_hidden_layers > 1
        )
        if self.skips_last_layer:
            del self.body.encoder.layer[-1]
        self.to(self.device).eval()
        for weight in self.trained_parameters().values():
            weight.data = weight.data.float()

        self._passes = [
            self._passes_for(index, networks[0], longest) for index in range(len(heads))
        ]
        self.is_split = self._passes[0].has_slot_features
        self.halves: Halves | None = None
        self._can_be_cut = is_all_pooled and not tuning.length
        self.cut_at(tuning.frozen_layers)
        self._require_that_it_runs()

    @property
    def body(self) -> Any:
        return body_of(self.networks[0])

    def split_features(self) -> None:
        """From now on the model gives DI and DS, even where the tuning has no slots for them."""
        self.is_split = True

    def cut_at(self, depth: int) -> None:
        """From now on, cached states may stand in for that many layers, which must be untuned."""
        if depth and self._can_be_cut:
            self.halves = cut_in_two(self.body, depth)

    def recompute_layers(self) -> None:
        """Turns on gradient checkpointing."""
        recompute_layers(self.body)

    def readout(self, head: int) -> Readout | None:
        return getattr(self.readouts, str(head), None)

    def feature_widths(self, head: int) -> tuple[int, int]:
        """Returns the widths of DI and of DS."""
        readout = self.readout(head)
        if readout is not None and readout.is_split:
            return readout.invariant.shape[1], readout.specific.shape[1]
        width = self._width if self._passes[0].has_slot_features else self._width // 2
        return width, width

    def trained_parameters(self) -> dict[str, nn.Parameter]:
        return _weights.trained_parameters(self)

    def trained_weights(self) -> dict[str, Tensor]:
        """Returns a copy, on the CPU, of all that a run stores of the model."""
        tensors = _weights.stored_tensors(self, self.readouts, self.tuning)
        return {name: tensor.detach().cpu().clone() for name, tensor in tensors.items()}

    def load_trained_weights(self, weights: Mapping[str, Tensor]) -> None:
        _weights.load_stored_tensors(self, self.readouts, self.tuning, weights)

    def readout_weights(self) -> dict[str, Tensor]:
        weights = self.trained_weights()
        return {name: weights[name] for name in weights if name.startswith("readouts.")}

    def load_readouts(self, weights: Mapping[str, Tensor]) -> None:
        """Loads those of `weights` that belong to a readout, whatever their widths."""
        _weights.load_readouts(self.readouts, weights)

    def embed(self, batch: Batch) -> Tensor:
        """Looks the tokens up, in float32, so that an attack's small steps are not rounded away."""
        return self.body.get_input_embeddings()(batch.input_ids).float()

    def forward(self, batch: Batch, embeddings: Tensor | None = None, head: int = 0) -> ModelOutput:
        """`embeddings` stand in for `embed(batch)`."""
        return self.read_out(self.run_backbone(batch, embeddings, head), head)

    def run_backbone(self, batch: Batch, embeddings: Tensor | None, head: int) -> ModelOutput:
        """Does all of `forward` but apply a readout."""
        if embeddings is None and self._cached_keys(batch):
            return self.run_upper_half(batch, self.lower_states(batch), head)
        return self._run(batch, embeddings, head, self._passes[head].run)

    def read_out(self, out: ModelOutput, head: int) -> ModelOutput:
        """Applies that head's readout, if it has one, to the output of `run_backbone`."""
        readout = self.readout(head)
        if readout is None:
            return out
        logits, invariant, specific = readout(out.z_head)
        if readout.is_split:
            return ModelOutput(logits, out.z_head, invariant, specific)
        return out._replace(logits=logits)

    def cache_lower_states(self, batch: Batch) -> None:
        """Keeps them for every later pass over these sequences, by any model on this backbone."""
        assert self.halves is not None
        caches = self.backbone.lower_states
        if self.halves.depth not in caches:
            caches[self.halves.depth] = StateCache()
        cache = caches[self.halves.depth]
        keys = sequence_keys(batch)
        new = {key: index for index, key in enumerate(keys) if key not in cache}
        if not cache.is_full:
            for index, states in self._run_lower_half(batch, list(new.values())).items():
                cache[keys[index]] = states

    def lower_states(self, batch: Batch) -> Tensor:
        """Returns what the tuned layers read: (sequences, tokens, width), in float32."""
        assert self.halves is not None
        count, width = batch.input_ids.shape
        states = {
            index: self.backbone.lower_states[self.halves.depth][key]
            for index, key in self._cached_keys(batch).items()
        }
        missing = [index for index in range(count) if index not in states]
        states |= self._run_lower_half(batch, missing)
        in_order = [states[index].to(self.device) for index in range(count)]
        padded = nn.utils.rnn.pad_sequence(in_order, batch_first=True)
        return nn.functional.pad(padded, (0, 0, 0, width - padded.shape[1]))

    def run_upper_half(self, batch: Batch, states: Tensor, head: int) -> ModelOutput:
        """As `run_backbone`, from `lower_states(batch)` or from a perturbation of them."""
        passes = self._passes[head]
        assert self.halves is not None
        assert isinstance(passes, PooledPasses)
        run = functools.partial(passes.run_through, self.halves.upper)
        return self._run(batch, states, head, run)

    def layer_states(self, batch: Batch) -> Tensor:
        """Returns the text's pooled state after each layer: (layers, sequences, width).

        No prefix is put before the text.
        """
        sequences = self._sequences(batch, None)._replace(answers=None)
        self._count(sum(sequences.lengths))
        indices = []
        states = []
        for group in length_groups(sequences, self._passes[0]):
            with self._precision():
                states.append(pooled_by_layer(self.body, group.sequences, self._pools_first))
            indices.append(group.indices)
        return torch.cat(states, 1)[:, torch.cat(indices).argsort()]

    def logits_of_tokens(
        self, ids: Tensor, mask: Tensor, types: Tensor | None, head: int
    ) -> Tensor:
        """Runs the model in one call with no sorting by length, so that it can be traced."""
        batch = Batch(ids, mask, types, editable=mask, owner=ids, targets=ids)
        out = self._passes[head].run(self._inputs(batch, None))
        return self._without_row_slots(self.read_out(out, head).logits, head)

    @torch.no_grad()
    def generate(self, batch: Batch, head: int = 0, **options: Any) -> list[str]:
        """Continues each sequence. `options` are those of transformers' `generate`."""
        tokenizer = self.backbone.tokenizer
        filler = tokenizer.pad_token_id
        if filler is None:
            filler = tokenizer.eos_token_id
        options = {"pad_token_id": filler, "eos_token_id": tokenizer.eos_token_id} | options
        with self._precision():
            tokens = self._passes[head].generate(self._inputs(batch, None), options)
        return tokenizer.batch_decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )

    def run_a_sample(self, head: int) -> None:
        """Runs a made-up row through the backbone, and leaves it out of `tokens_seen`."""
        ids = sample_ids(_SAMPLE_TOKENS, self.device)
        mask = torch.ones_like(ids)
        answers = ids[:, :2] if self.heads[head].kind == "tokens" else None
        batch = Batch(ids, mask, None, mask > 0, ids.new_zeros(1), ids, answers)
        tokens_seen = self.tokens_seen
        self.run_backbone(batch, self.embed(batch), head)
        self.tokens_seen = tokens_seen

    def _add_heads(self, readouts: Collection[int]) -> None:
        """Adds the layers that the networks lack, and freezes the stock heads that go unused."""
        family = self.backbone.family
        self._width = self.backbone.config.hidden_size
        if family == "causal":  # some project their last states down
            network: Any = self.networks[0]
            self._width = network.get_output_embeddings().weight.shape[1]

        self.linears = nn.ModuleDict()
        self.readouts = nn.ModuleDict()
        in_use: set[nn.Parameter] = set()
        for index, head in enumerate(self.heads):
            if self.tuning.replaces_head:
                continue
            if index in readouts:
                bias = family != "causal"
                self.readouts[str(index)] = Readout(self._width, head.outputs, bias=bias)
                continue
            in_use.update(self.networks[index].parameters())
            if head.is_trained and family != "encoder":
                self.linears[str(index)] = _zero_linear(self._width, head.outputs)
        for weight in set(self.networks.parameters()) - in_use:
            weight.requires_grad_(False)
        self.head_parameters = [
            *self.linears.parameters(),
            *self.readouts.parameters(),
            *_weights.trained_parameters(self.networks).values(),
        ]

    def _passes_for(self, index: int, stock_network: Any, longest: int) -> Passes:
        """`stock_network` has no tuning, and remembers which ways of packing work on it."""
        backbone = self.backbone
        has_readout = self.readout(index) is not None
        reads_mean = has_readout and backbone.pooling == "mean"
        parts: dict[str, Any] = {
            "network": self.networks[index],
            "head": self.heads[index],
            "linear": nn.Identity() if has_readout else getattr(self.linears, str(index), None),
            "tuning": Tuning(self.body) if self._row_slots else self.tuning,
            "tokenizer": backbone.tokenizer,
        }
        if self.tuning.replaces_head:
            return TuningHeadPasses(**parts, first_token=self._pools_first)
        if backbone.family == "causal":
            limit = pack_limit(stock_network, longest, backbone)
            return CausalPasses(**parts, pack_limit=limit, reads_mean=reads_mean)
        if backbone.family == "encoder_decoder":
            return EncoderDecoderPasses(**parts)
        if not has_readout:
            return EncoderPasses(**parts)
        packing = None
        if reads_mean and type(self.tuning) in TOKENWISE:
            packing = find_packing(body_of(stock_network), longest, backbone.positions)
        return PooledPasses(**parts, pooling=backbone.pooling, packing=packing)

    @torch.no_grad()
    def _require_that_it_runs(self) -> None:
        for index, head in enumerate(self.heads):
            try:
                self.run_a_sample(index)
            except ConfigError:
                raise
            except REFUSALS as error:
                use = "label words" if head.kind == "words" else "this task"
                raise ConfigError(
                    f"arpo cannot run a {self.backbone.config.model_type} model with this tuning "
                    f"and {use} ({type(error).__name__}: {error}). Choose another."
                ) from error

    def _run(
        self,
        batch: Batch,
        embeddings: Tensor | None,
        head: int,
        run: Callable[[Sequences], ModelOutput],
    ) -> ModelOutput:
        def run_group(group: Group) -> ModelOutput:
            self._count(group.work)
            with self._precision():
                return run(group.sequences)

        sequences = self._sequences(batch, embeddings)
        out = run_in_groups(batch, sequences, self._passes[head], run_group)
        out = out._replace(logits=self._without_row_slots(out.logits, head))
        return out if self.is_split else out._replace(z_invariant=None, z_specific=None)

    @torch.no_grad()
    def _run_lower_half(self, batch: Batch, indices: Sequence[int]) -> dict[int, Tensor]:
        """Returns the (tokens, width) states of each of those sequences."""
        if not indices:
            return {}
        passes = self._passes[0]
        assert self.halves is not None
        assert isinstance(passes, PooledPasses)
        sequences = self._sequences(batch, None)
        states = {}
        for group in length_groups(sequences, passes, among=torch.tensor(indices)):
            with self._precision():
                hidden = passes.states(self.halves.lower, group.sequences).float()
            for index, padded in zip(group.indices.tolist(), hidden, strict=True):
                states[index] = padded[: sequences.lengths[index]]
        return states

    def _cached_keys(self, batch: Batch) -> dict[int, bytes]:
        """Returns the key of each sequence whose lower states are cached, by its index."""
        cache = self.backbone.lower_states.get(self.halves.depth) if self.halves else None
        if cache is None:
            return {}
        return {index: key for index, key in enumerate(sequence_keys(batch)) if key in cache}

    def _sequences(self, batch: Batch, embeddings: Tensor | None) -> Sequences:
        """As `_inputs`, with the length of each sequence."""
        by_row = batch.lengths or [batch.attention_mask.sum(1).tolist()]
        lengths = [self._row_slots + length for row in by_row for length in row]
        return self._inputs(batch, embeddings)._replace(lengths=lengths)

    def _inputs(self, batch: Batch, embeddings: Tensor | None) -> Sequences:
        """Returns the batch as the passes take it, after the tuning's shift and any row prefix."""
        if embeddings is None:
            embeddings = self.embed(batch)
        embeddings = self.tuning.shift(embeddings)
        ids = batch.input_ids
        mask = batch.attention_mask
        types = batch.token_type_ids
        if self._row_slots:
            embeddings = torch.cat([self.tuning.row_prefix(embeddings, mask), embeddings], 1)
            before = (self._row_slots, 0)
            ids = nn.functional.pad(ids, before)
            mask = nn.functional.pad(mask, before, value=1)
            if types is not None:
                types = nn.functional.pad(types, before)
        return Sequences(ids, embeddings.to(self._dtype), mask, types, batch.answers)

    def _without_row_slots(self, logits: Tensor, head: int) -> Tensor:
        return logits[:, self._row_slots :] if self.heads[head].kind == "span" else logits

    def _count(self, tokens: int) -> None:
        self.tokens_seen += tokens if torch.is_grad_enabled() else tokens / 2

    @property
    def _pools_first(self) -> bool:
        return self.backbone.family == "encoder" and self.backbone.pooling == "first"

    def _precision(self) -> AbstractContextManager[Any]:
        """Lets the trained float32 weights meet frozen ones of half the width."""
        if self._dtype == torch.float32:
            return nullcontext()
        return torch.autocast(self.device.type, self._dtype)


def _zero_linear(width: int, outputs: int) -> nn.Linear:
    """Starts at zero, since the states' scale is unknown. As in transformers, it has no bias."""
    linear = nn.utils.skip_init(nn.Linear, width, outputs, bias=False)
    nn.init.zeros_(linear.weight)
    return linear
