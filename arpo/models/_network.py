"""Runs batches through a backbone, its tuning and its heads."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from typing import Any

import torch
from torch import Tensor, nn

from arpo.errors import ConfigError, RunError
from arpo.models._adapters import TOKENWISE
from arpo.models._backbone import Backbone, light_copy
from arpo.models._causal import CausalPasses, pack_limit
from arpo.models._early_exits import EarlyExits, ExitPasses
from arpo.models._encoders import EncoderDecoderPasses, EncoderPasses, PooledPasses
from arpo.models._last_layer import trim_last_layer
from arpo.models._layer_states import pooled_by_layer
from arpo.models._layers import body_of, recompute_layers
from arpo.models._lower_layers import Halves, StateCache, cut_in_two
from arpo.models._packing import find_packing
from arpo.models._passes import Passes, Rows
from arpo.models._readout import Readout
from arpo.models._stock_checks import REFUSALS, sample_ids
from arpo.models._stock_head import can_pool
from arpo.models._tunings import Tuning
from arpo.types import NO_TOKEN, Batch, Head, ModelOutput

_USUAL_HEAD_INPUT = 0.25
_MOST_HEAD_RATE = 5.0
_READOUT_RATE = 0.3


class TunedNetwork(nn.Module):
    """Works on a light copy of `networks`, which stay as they were for the next model.

    Args:
        readouts: The heads that are a `Readout` of the pooled state, in place of the network's own.
        longest: The most tokens in a sequence, the prefix included.

    Attributes:
        tokens_seen: Real tokens pushed through the backbone. A pass with no gradient counts half.
        halves: The body below the tuned layers and above them, where it can be cut there.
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
        self.backbone, self.heads, self.tokens_seen = backbone, list(heads), 0.0
        self.networks, self.tuning = light_copy(networks), tuning
        self.device, self._dtype = self.body.device, self.body.get_input_embeddings().weight.dtype
        self._width, has_exits = backbone.config.hidden_size, isinstance(tuning, EarlyExits)
        headless = range(len(heads)) if has_exits else readouts  # whose own heads go unused
        readouts = () if has_exits else readouts
        # A prefix that differs by row goes through the passes as part of the text.
        self._row_slots = tuning.length * (type(tuning).row_prefix is not Tuning.row_prefix)
        if backbone.family == "causal":  # some project their last states down
            network: Any = self.networks[0]
            self._width = network.get_output_embeddings().weight.shape[1]
        self.linears = nn.ModuleDict(
            {
                str(index): _linear(head, self._width)
                for index, head in enumerate(heads)
                if head.is_trained and backbone.family != "encoder" and index not in headless
            }
        )
        bias = backbone.family != "causal"
        self.readouts = nn.ModuleDict(
            {str(i): Readout(self._width, heads[i].outputs, bias=bias) for i in readouts}
        )
        self._freeze_unused_heads(headless)
        self.head_parameters = [
            *self.linears.parameters(),
            *self.readouts.parameters(),
            *_trained(self.networks).values(),
        ]
        tuning.adapt(self.body)
        reads_mean = bool(readouts) and backbone.family == "encoder" and backbone.pooling == "mean"
        # PEFT cannot add a layer behind a prompt, so an export needs the last one for the pooling.
        self.skips_last_layer = (
            reads_mean
            and len(readouts) == len(heads)
            and tuning.length > 0
            and can_pool(backbone.config)
            and backbone.config.num_hidden_layers > 1
        )
        if self.skips_last_layer:
            del self.body.encoder.layer[-1]
        self.to(self.device).eval()
        for weight in _trained(self).values():
            weight.data = weight.data.float()
        limit = pack_limit(networks[0], longest, backbone) if backbone.family == "causal" else 0
        is_pooled = bool(readouts) and backbone.family == "encoder"
        packs = reads_mean and type(tuning) in TOKENWISE
        self._packing = (
            find_packing(body_of(networks[0]), longest, backbone.positions) if packs else None
        )
        self._passes = [self._passes_for(index, limit) for index in range(len(heads))]
        self.is_split = self._passes[0].has_slot_features
        self.halves: Halves | None = None
        self._can_be_cut = is_pooled and len(readouts) == len(heads) and not tuning.length
        self.cut_at(tuning.frozen_layers)
        self._require_that_it_runs()
        sequences = all(head.kind == "sequence" for head in heads)
        self._can_trim = (
            backbone.family == "encoder" and sequences and not (reads_mean or has_exits)
        )
        self._trim()

    @property
    def body(self) -> Any:
        return body_of(self.networks[0])

    def split_features(self) -> None:
        """From now on it gives DI and DS, even where the tuning has no slots for them."""
        if not self.is_split:
            self.is_split = True
            self._trim()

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
        """Of DI and of DS."""
        if (readout := self.readout(head)) and readout.is_split:
            return readout.invariant.shape[1], readout.specific.shape[1]
        width = self._width // (1 if self._passes[0].has_slot_features else 2)
        return width, width

    def trained_parameters(self) -> dict[str, nn.Parameter]:
        return _trained(self)

    def trained_weights(self) -> dict[str, Tensor]:
        return {name: weight.detach().cpu().clone() for name, weight in self._saved().items()}

    def readout_weights(self) -> dict[str, Tensor]:
        return {k: w for k, w in self.trained_weights().items() if k.startswith("readouts.")}

    def load_readouts(self, weights: Mapping[str, Tensor]) -> None:
        """Takes those of `weights` that belong to a readout, whatever their widths."""
        for index in map(int, self.readouts):
            start = f"readouts.{index}."
            own = {k.removeprefix(start): w for k, w in weights.items() if k.startswith(start)}
            if own and (readout := self.readout(index)):
                readout.load(own)

    def load_trained_weights(self, weights: Mapping[str, Tensor]) -> None:
        with suppress(RuntimeError):  # named below
            self.load_readouts(weights)
        for name, buffer in self._tuning_buffers().items():
            buffer.data = buffer.new_zeros(weights[name].shape) if name in weights else buffer[:0]
        wanted = {name: weight.shape for name, weight in self._saved().items()}
        if wanted != {name: weight.shape for name, weight in weights.items()}:
            raise RunError(
                "The saved weights do not fit this backbone. Has it changed since the run?"
            )
        self.load_state_dict(weights, strict=False)

    def head_rate(self) -> float:
        """A multiple of the learning rate, for an encoder's head that reads unusually small values.

        Adam moves a logit in proportion to the head's input, and an untrained pooler shrinks that.
        A readout is fitted already, and takes smaller steps.
        """
        if len(self.readouts) == len(self.heads):
            return _READOUT_RATE
        if self.backbone.family != "encoder" or any(own.kind != "sequence" for own in self.heads):
            return 1.0
        sizes: list[float] = []
        with ExitStack() as hooks, torch.no_grad():
            for part in self.networks[0].modules():
                if isinstance(part, nn.Linear) and part.weight in set(self.head_parameters):
                    note = part.register_forward_pre_hook(
                        lambda _, inputs: sizes.append(float(inputs[0].abs().mean()))
                    )
                    hooks.enter_context(note)
            self._read_a_sample(0)
        size = next(iter(sizes), _USUAL_HEAD_INPUT)
        return max(1.0, _USUAL_HEAD_INPUT / max(size, _USUAL_HEAD_INPUT / _MOST_HEAD_RATE))

    def embed(self, batch: Batch) -> Tensor:
        """In float32, so that an attack's small steps are not rounded away."""
        return self.body.get_input_embeddings()(batch.input_ids).float()

    def forward(self, batch: Batch, embeddings: Tensor | None = None, head: int = 0) -> ModelOutput:
        """`embeddings` stand in for `embed(batch)`."""
        return self.read_out(self.run_backbone(batch, embeddings, head), head)

    def cache_lower_states(self, batch: Batch) -> None:
        """For every later pass over these sequences, by any model on this backbone."""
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
        """(sequences, tokens, width) in float32: what the tuned layers read."""
        assert self.halves is not None
        cache = self.backbone.lower_states.get(self.halves.depth)
        keys = sequence_keys(batch)
        states = {}
        if cache is not None:
            states = {index: cache[key] for index, key in enumerate(keys) if key in cache}
        missing = [index for index in range(len(keys)) if index not in states]
        states |= self._run_lower_half(batch, missing)
        in_order = [states[index].to(self.device) for index in range(len(keys))]
        padded = nn.utils.rnn.pad_sequence(in_order, batch_first=True)
        return nn.functional.pad(padded, (0, 0, 0, batch.input_ids.shape[1] - padded.shape[1]))

    def run_upper_half(self, batch: Batch, states: Tensor, head: int) -> ModelOutput:
        """As `run_backbone`, from `lower_states(batch)` or from a perturbation of them."""
        passes = self._passes[head]
        assert self.halves is not None
        assert isinstance(passes, PooledPasses)
        run = functools.partial(passes.run_through, self.halves.upper)
        return self._run_in_groups(batch, self._rows(batch, states), passes, run)

    def read_out(self, out: ModelOutput, head: int) -> ModelOutput:
        """Applies that head's readout, if it has one, to the output of `run_backbone`."""
        if (readout := self.readout(head)) is None:
            return out
        logits, *maps = readout(out.z_head)
        return ModelOutput(logits, out.z_head, *(maps if readout.is_split else out[2:]))

    def run_backbone(self, batch: Batch, embeddings: Tensor | None, head: int) -> ModelOutput:
        if embeddings is None and self._has_cached_states(batch):
            return self.run_upper_half(batch, self.lower_states(batch), head)
        passes = self._passes[head]
        return self._run_in_groups(batch, self._rows(batch, embeddings), passes, passes.run)

    def _has_cached_states(self, batch: Batch) -> bool:
        cache = self.backbone.lower_states.get(self.halves.depth) if self.halves else None
        return cache is not None and any(key in cache for key in sequence_keys(batch))

    @torch.no_grad()
    def _run_lower_half(self, batch: Batch, sequences: Sequence[int]) -> dict[int, Tensor]:
        """The (tokens, width) states of each of those sequences."""
        if not sequences:
            return {}
        passes = self._passes[0]
        assert self.halves is not None
        assert isinstance(passes, PooledPasses)
        rows = self._rows(batch, None)
        lengths = self._lengths(batch).tolist()
        order = sorted(sequences, key=lengths.__getitem__)
        states = {}
        for group in passes.groups([lengths[index] for index in order]):
            chosen = order[group.start : group.stop]
            sizes = [lengths[index] for index in chosen]
            part = rows.only(torch.tensor(chosen), max(sizes))._replace(lengths=sizes)
            with self._precision():
                hidden = passes.states(self.halves.lower, part).float()
            for index, sequence in zip(chosen, hidden, strict=True):
                states[index] = sequence[: lengths[index]]
        return states

    def _run_in_groups(
        self, batch: Batch, rows: Rows, passes: Passes, run: Callable[[Rows], ModelOutput]
    ) -> ModelOutput:
        widths = sizes = self._lengths(batch)
        if rows.answers is not None:
            sizes = sizes + (rows.answers != NO_TOKEN).sum(1).cpu()
        sizes, order = sizes.sort(stable=True)
        outputs = []
        for group in passes.groups(sizes.tolist()):
            chosen = order[group]
            work = passes.work(sizes[group].tolist())
            self.tokens_seen += work if torch.is_grad_enabled() else work / 2
            with self._precision():
                lengths = widths[chosen].tolist()
                out = run(rows.only(chosen, max(lengths))._replace(lengths=lengths))
            if passes.head.kind == "span":
                missing = rows.ids.shape[1] - out.logits.shape[1]
                out = out._replace(logits=nn.functional.pad(out.logits, (0, 0, 0, missing)))
                out = out._replace(logits=out.logits[:, self._row_slots :])
            outputs.append(out)
        logits, *features = (
            torch.cat(parts)[order.argsort()].float() for parts in zip(*outputs, strict=True)
        )
        count = len(batch.lengths) if batch.lengths else int(batch.owner[-1]) + 1
        read, invariant, specific = (_by_row(z, batch.owner, count) for z in features)
        return ModelOutput(
            logits, read, *((invariant, specific) if self.is_split else (None, None))
        )

    def layer_states(self, batch: Batch) -> Tensor:
        """(layers, sequences, width): the text's pooled state after each layer, with no prefix."""
        if self._can_trim and not self._pools_first:
            self.split_features()  # which reads the whole of the last layer
        rows, (sizes, order) = self._rows(batch, None), self._lengths(batch).sort(stable=True)
        self.tokens_seen += int(sizes.sum()) / (1 if torch.is_grad_enabled() else 2)
        parts = []
        for group in self._passes[0].groups(sizes.tolist()):
            own = rows.only(order[group], int(sizes[group].max()))
            with self._precision():
                parts.append(torch.stack(pooled_by_layer(self.body, own, self._pools_first)))
        return torch.cat(parts, 1)[:, order.argsort()]

    def logits_of_tokens(
        self, ids: Tensor, mask: Tensor, types: Tensor | None, head: int
    ) -> Tensor:
        """In one call with no sorting by length, so that it can be traced."""
        out = self._passes[head].run(self._rows(Batch(ids, mask, types, mask, ids, ids), None))
        logits = self.read_out(out, head).logits
        return logits[:, self._row_slots :] if self.heads[head].kind == "span" else logits

    @torch.no_grad()
    def generate(self, batch: Batch, head: int = 0, **options: Any) -> list[str]:
        """The continuation of each sequence. `options` are those of transformers' `generate`."""
        tokenizer = self.backbone.tokenizer
        filler = (
            tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
        )
        ends = {"pad_token_id": filler, "eos_token_id": tokenizer.eos_token_id}
        with self._precision():
            tokens = self._passes[head].generate(self._rows(batch, None), ends | options)
        return tokenizer.batch_decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )

    def _saved(self) -> dict[str, Tensor]:
        every = {**_trained(self), **dict(self.readouts.named_buffers("readouts"))}
        every |= self._tuning_buffers()
        return {name: weight for name, weight in every.items() if weight.numel()}

    def _tuning_buffers(self) -> dict[str, Tensor]:
        return dict(self.tuning.named_buffers("tuning")) if self.tuning.saves_buffers else {}

    @property
    def _pools_first(self) -> bool:
        return self.backbone.family == "encoder" and self.backbone.pooling == "first"

    def _lengths(self, batch: Batch) -> Tensor:
        by_row = batch.lengths or [batch.attention_mask.sum(1).tolist()]
        return torch.tensor([self._row_slots + length for own in by_row for length in own])

    def _freeze_unused_heads(self, readouts: Collection[int]) -> None:
        others = (own for index, own in enumerate(self.networks) if index not in readouts)
        used = {weight for network in others for weight in network.parameters()}
        for weight in set(self.networks.parameters()) - used:
            weight.requires_grad_(False)

    def _require_that_it_runs(self) -> None:
        for index, head in enumerate(self.heads):
            try:
                with torch.no_grad():
                    self._read_a_sample(index)
            except REFUSALS as error:
                use = "label words" if head.kind == "words" else "this task"
                raise ConfigError(
                    f"arpo cannot run a {self.backbone.config.model_type} model with this tuning "
                    f"and {use} ({type(error).__name__}: {error}). Choose another."
                ) from error

    def _trim(self) -> None:
        if self._can_trim:
            slots = max(1, self.is_split * self.tuning.length)
            trim_last_layer(self.body, slots, functools.partial(self._read_a_sample, 0))

    def _read_a_sample(self, head: int, lengths: Sequence[int] = (4,)) -> Tensor:
        """All that is ever read of a few made-up rows, flat. It counts as no work."""
        ids = sample_ids(max(lengths), self.device).repeat(len(lengths), 1)
        mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).to(ids)
        answers = ids[:, :2] if self.heads[head].kind == "tokens" else None
        batch = Batch(ids, mask, None, mask > 0, torch.arange(len(ids)).to(ids), ids, answers)
        seen = self.tokens_seen
        out = self.run_backbone(batch, self.embed(batch).detach().requires_grad_(), head)
        self.tokens_seen = seen
        return torch.cat([part.flatten() for part in out if part is not None])

    def _rows(self, batch: Batch, embeddings: Tensor | None) -> Rows:
        embeddings = self.tuning.shift(self.embed(batch) if embeddings is None else embeddings)
        ids, mask, types = batch.input_ids, batch.attention_mask, batch.token_type_ids
        if self._row_slots:
            pad = functools.partial(nn.functional.pad, pad=(self._row_slots, 0))
            embeddings = torch.cat([self.tuning.row_prefix(embeddings, mask), embeddings], 1)
            ids, mask, types = pad(ids), pad(mask, value=1), None if types is None else pad(types)
        return Rows(ids, embeddings.to(self._dtype), mask, types, batch.answers)

    def _precision(self) -> AbstractContextManager[Any]:
        """Lets the trained float32 weights meet frozen ones of half the width."""
        if self._dtype == torch.float32:
            return nullcontext()
        return torch.autocast(self.device.type, self._dtype)

    def _passes_for(self, index: int, limit: int) -> Passes:
        reads_out = self.readout(index) is not None
        linear = nn.Identity() if reads_out else getattr(self.linears, str(index), None)
        parts = (
            self.networks[index],
            self.heads[index],
            linear,
            Tuning(self.body) if self._row_slots else self.tuning,
            self.backbone.tokenizer,
        )
        if isinstance(self.tuning, EarlyExits):
            return ExitPasses(*parts[:3], self.tuning, parts[4], self._pools_first)
        if self.backbone.family == "causal":
            return CausalPasses(*parts, limit, reads_out and self.backbone.pooling == "mean")
        if self.backbone.family == "encoder" and reads_out:
            return PooledPasses(*parts, self.backbone.pooling, self._packing)
        return (EncoderPasses if self.backbone.family == "encoder" else EncoderDecoderPasses)(
            *parts
        )


def sequence_keys(batch: Batch) -> list[bytes]:
    """Equal for sequences of the same tokens."""
    if batch.keys is not None:
        return batch.keys
    tokens = batch.input_ids.where(batch.attention_mask.bool(), -1).int().cpu().numpy()
    return [line[line >= 0].tobytes() for line in tokens]


def _trained(module: nn.Module) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in module.named_parameters() if weight.requires_grad}


def _linear(head: Head, width: int) -> nn.Linear:
    """Starts at zero, since the states' scale is unknown. As in transformers, it has no bias."""
    linear = nn.utils.skip_init(nn.Linear, width, head.outputs, bias=False)
    nn.init.zeros_(linear.weight)
    return linear


def _by_row(features: Tensor, owner: Tensor, rows: int) -> Tensor:
    """The mean over each row's sequences."""
    if rows == len(owner):
        return features
    counts = owner.new_zeros(rows).index_add(0, owner, torch.ones_like(owner))
    return (
        features.new_zeros(rows, features.shape[1]).index_add(0, owner, features) / counts[:, None]
    )
