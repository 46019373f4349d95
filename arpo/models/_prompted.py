"""A frozen backbone with a tuning, and a head for each task."""

import copy
import dataclasses
import json
import os
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from arpo.data import Corpus
from arpo.errors import ConfigError
from arpo.models._backbone import Backbone, open_backbone, reopen_backbone
from arpo.models._network import TunedNetwork
from arpo.models._stock_checks import sees_later_tokens
from arpo.models._task_spec import TaskSpec, by_task
from arpo.models._tunings import Tuning, tunings
from arpo.registry import accepted, takes
from arpo.spelling import Respeller
from arpo.tasks import Task, Tokeniser
from arpo.tasks import tasks as task_kinds

DEFAULT_TUNING = "top_lora"
_FEWEST_TEXT_POSITIONS = 8
# Unless more are asked for. A batch of longer rows could outgrow the memory.
_MOST_TOKENS = {"encoder": 2048, "causal": 512, "encoder_decoder": 512}
_WINDOW_TOKENS = 128  # a passage is read in windows, which leave nothing out
_STORED = ("prefix_length", "invariant_share", "closed_form_head", "seed")


class PromptedModel(TunedNetwork):
    """A frozen Hugging Face model, what is tuned on it, and a head for each task.

    Build one with `from_pretrained`. `copy.deepcopy` shares the frozen weights, and a pickle names
    the backbone in place of holding it.

    Attributes:
        tasks: Each `Task`, by its name. A model of one task calls it "main".
        tuning: The `Tuning`.
        respellers: For the tasks that have one, once a `Respelling` stage has run.
        limits: For each task with labels, the statistics that a `Trust` stage has stored.

    Example:
        >>> corpus = read_corpus("books.tsv")
        >>> model = PromptedModel.from_pretrained("intfloat/e5-small-v2", corpus, tuning="prompt")
        >>> model(model.tasks["main"].encode(corpus.train[:5])).logits.shape
        torch.Size([5, 2])
    """

    def __init__(
        self,
        backbone: Backbone,
        specs: Mapping[str, TaskSpec],
        tuning: str | Tuning = DEFAULT_TUNING,
        tuning_options: Mapping[str, Any] | None = None,
        prefix_length: int = 20,
        invariant_share: float = 0.5,
        closed_form_head: bool = True,
        seed: int = 0,
        run_code: bool = False,
    ) -> None:
        name = tuning if isinstance(tuning, str) else type(tuning).__name__
        options = dict(tuning_options or {})
        if isinstance(tuning, str):
            for option, value in (("length", prefix_length), ("seed", seed)):
                if takes(tunings.get(tuning), option):
                    options.setdefault(option, value)
        length = options.get("length", 0) if isinstance(tuning, str) else tuning.length
        specs = {key: _with_max_length(spec, backbone) for key, spec in specs.items()}
        tasks = {key: _task(backbone, spec, length, run_code) for key, spec in specs.items()}
        heads = [task.head for task in tasks.values()]
        networks = backbone.networks(heads, seed)
        readouts = [
            index
            for index, task in enumerate(tasks.values())
            if closed_form_head and task.takes_closed_form_head
        ]
        longest = length + max(task.longest_sequence for task in tasks.values())
        try:
            if isinstance(tuning, str):
                # A tuning gets those of these facts that its constructor names.
                facts = accepted(
                    tunings.get(tuning),
                    invariant_share=invariant_share,
                    text_length=max(task.tokeniser.max_length for task in tasks.values()),
                    heads=heads,
                    has_pooled_head=len(readouts) == len(heads) and backbone.family == "encoder",
                )
                built = tunings.create(tuning, backbone=networks[0], **facts | options)
            else:
                built = copy.deepcopy(tuning)
            super().__init__(backbone, networks, heads, built, readouts, longest)
        except ConfigError:
            raise
        except (ValueError, TypeError) as error:
            raise ConfigError(f"model.tuning={name}: {error}") from error
        self.specs = copy.deepcopy(dict(specs))
        self.tasks = tasks
        self.respellers: dict[str, Respeller] = {}
        self.limits: dict[str, dict[str, Tensor]] = {}
        self._defaults: set[str] = set()  # of "tuning" and "max_length", those that were not given
        self._arguments: dict[str, Any] = {
            "tuning": tuning if isinstance(tuning, str) else copy.deepcopy(tuning),
            "tuning_options": dict(tuning_options or {}),
            "prefix_length": prefix_length,
            "invariant_share": invariant_share,
            "closed_form_head": closed_form_head,
            "seed": seed,
            "run_code": run_code,
        }

    @classmethod
    def from_pretrained(
        cls,
        name: str | os.PathLike[str] | Backbone,
        corpus: Corpus | TaskSpec | Mapping[str, Corpus | TaskSpec],
        *,
        tuning: str | Tuning | None = None,
        tuning_options: Mapping[str, Any] | None = None,
        prefix_length: int = 20,
        invariant_share: float = 0.5,
        closed_form_head: bool = True,
        max_length: int | None = None,
        seed: int = 0,
        run_code: bool = False,
        **backbone: Any,
    ) -> "PromptedModel":
        """Builds an untrained model for these rows.

        Args:
            name: A Hugging Face encoder, encoder-decoder or causal model, or its folder.
            corpus: Its task and labels decide the head. A dict by name gives several tasks.
            tuning: A name in `arpo.models.tunings`, or a built `Tuning`, which is copied. None is
                "top_lora".
            tuning_options: For a named tuning, such as LoRA's `rank`.
            prefix_length: For a tuning that puts vectors before the text.
            invariant_share: For one that splits them.
            closed_form_head: Gives each task that can have one a linear head on the pooled state,
                which the `ClosedFormHead` stage fits. Otherwise the architecture's own is trained.
            max_length: Tokens kept from each row of a corpus. None is the model's limit.
            seed: For the first values of what is trained.
            run_code: Lets the code task run what the model writes. This is no sandbox.
            **backbone: `revision`, `dtype`, `device`, and `pooling` and `input_prefix`, which are
                the model's own unless they are given.
        """
        opened = name if isinstance(name, Backbone) else open_backbone(os.fspath(name), **backbone)
        specs = {
            key: given if isinstance(given, TaskSpec) else TaskSpec.of(given, max_length=max_length)
            for key, given in by_task(corpus).items()
        }
        model = cls(
            opened,
            specs,
            tuning=tuning or DEFAULT_TUNING,
            tuning_options=tuning_options,
            prefix_length=prefix_length,
            invariant_share=invariant_share,
            closed_form_head=closed_form_head,
            seed=seed,
            run_code=run_code,
        )
        if tuning is None:
            model._defaults.add("tuning")
        if all(spec.max_length is None for spec in specs.values()):
            model._defaults.add("max_length")
        if opened.is_bidirectional:
            _check_bidirectional(model)
        return model

    @property
    def seed(self) -> int:
        """The seed that it was built with."""
        return self._arguments["seed"]

    @property
    def tasks_with_readouts(self) -> list[str]:
        """The names of the tasks that have a closed-form head."""
        return [name for index, name in enumerate(self.tasks) if self.readout(index)]

    def get_config(self) -> dict[str, Any]:
        """Returns JSON from which `from_config` builds this model again, untrained."""
        given = self._arguments["tuning"]
        name = given if isinstance(given, str) else tunings.name_of(self.tuning)
        if not name:
            raise ConfigError(
                f"Register {type(self.tuning).__name__} in arpo.models.tunings first, or the run "
                "could not be loaded."
            )
        options = self._arguments["tuning_options"]
        if tunings.get(name) is type(self.tuning):  # and not a function that builds it
            # All of its options, so that a later change of default cannot alter a stored model.
            options = self.tuning.get_config()
        config = {key: self._arguments[key] for key in _STORED} | {
            "backbone": self.backbone.record,
            "tuning": name,
            "tuning_options": options,
            "tasks": {key: dataclasses.asdict(spec) for key, spec in self.specs.items()},
        }
        try:
            return json.loads(json.dumps(config))
        except TypeError as error:
            raise ConfigError(f"A run can store only plain options: {error}.") from None

    @classmethod
    def from_config(
        cls,
        config: Mapping[str, Any],
        *,
        run_code: bool = False,
        device: str | torch.device | None = None,
    ) -> "PromptedModel":
        """Builds it from `get_config()`, unless the backbone's files have changed since."""
        specs = {name: TaskSpec(**fields) for name, fields in config["tasks"].items()}
        arguments = {key: config[key] for key in ("tuning", "tuning_options", *_STORED)}
        return cls(
            reopen_backbone(config["backbone"], device), specs, **arguments, run_code=run_code
        )

    def untrained(self, backbone: Backbone | None = None, **changes: Any) -> "PromptedModel":
        """Builds another on the same frozen weights, with any of this one's arguments changed."""
        arguments = self._arguments | changes
        if "invariant_share" in changes:  # a loaded model has it among the options, which would win
            arguments["tuning_options"] = dict(arguments["tuning_options"])
            arguments["tuning_options"].pop("invariant_share", None)
        model = type(self)(backbone or self.backbone, self.specs, **arguments)
        for name, task in model.tasks.items():
            task.tokeniser.share_memory(self.tasks[name].tokeniser)
        return model

    def become(self, other: "PromptedModel") -> None:
        """Takes over all the parts of another model, so that whoever holds this one gets them."""
        vars(self).update(vars(other))

    def take_defaults(
        self, tuning: str, tuning_options: Mapping[str, Any], tasks: Mapping[str, Mapping[str, Any]]
    ) -> None:
        """Takes other defaults for what `from_pretrained` was not given, as to resume an older run.

        If that changes anything, the model is built again in place, untrained.

        Args:
            tuning: The default tuning.
            tuning_options: Defaults for a named tuning's options.
            tasks: The fields of each task's `TaskSpec`, for its `max_length` and `both_ends`.
        """
        specs = dict(self.specs)
        for name in specs.keys() & tasks.keys():
            stored = TaskSpec(**tasks[name])
            specs[name] = dataclasses.replace(specs[name], both_ends=stored.both_ends)
            if "max_length" in self._defaults:
                specs[name].max_length = stored.max_length
        arguments = dict(self._arguments)
        if "tuning" in self._defaults:
            arguments["tuning"] = tuning
        if tuning_options and isinstance(arguments["tuning"], str):
            arguments["tuning_options"] = {**tuning_options, **(arguments["tuning_options"] or {})}
        if specs != self.specs or arguments != self._arguments:
            self.become(type(self)(self.backbone, specs, **arguments))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (
            type(self),
            self.backbone,
            self.specs,
            self._arguments,
            self.trained_weights(),
            self.respellers,
            self.limits,
        )

    def __deepcopy__(self, _: object) -> "PromptedModel":
        restore, arguments = self.__reduce__()
        return restore(*arguments)


def _restored(
    kind: type[PromptedModel],
    backbone: Backbone,
    specs: Mapping[str, TaskSpec],
    arguments: Mapping[str, Any],
    weights: Mapping[str, Tensor],
    respellers: Mapping[str, Respeller],
    limits: Mapping[str, dict[str, Tensor]],
) -> PromptedModel:
    model = kind(backbone, specs, **arguments)
    model.load_trained_weights(weights)
    model.respellers.update(respellers)
    model.limits.update(limits)
    return model


def _check_bidirectional(model: PromptedModel) -> None:
    name = model.backbone.name
    if any(head.kind in ("tokens", "words") for head in model.heads):
        raise ConfigError(
            f"{name} lets each token see the later ones, so it cannot predict the next, as "
            "generation and task.label_words need. Choose another model."
        )
    if not sees_later_tokens(model.networks[0]):
        raise ConfigError(
            f"The config of {name} asks for bidirectional attention, which the installed "
            "transformers ignores in this architecture. Upgrade it, or choose another model."
        )


def _with_max_length(spec: TaskSpec, backbone: Backbone) -> TaskSpec:
    if spec.max_length is not None:
        return spec
    most = _MOST_TOKENS[backbone.family]
    if getattr(task_kinds.get(spec.task), "layout", None) == "extractive_qa":
        most = _WINDOW_TOKENS
    return dataclasses.replace(spec, max_length=min(most, backbone.positions))


def _task(backbone: Backbone, spec: TaskSpec, prefix_length: int, run_code: bool) -> Task:
    room = backbone.positions - prefix_length
    if room < _FEWEST_TEXT_POSITIONS:
        raise ConfigError(
            f"model.prefix_length={prefix_length} leaves no room for text in "
            f"{backbone.positions} positions."
        )
    assert spec.max_length is not None
    tokeniser = Tokeniser(
        backbone.tokenizer,
        backbone.family,
        room,
        spec.max_length,
        backbone.device,
        backbone.input_prefix,
        both_ends=spec.both_ends,
    )
    return spec.build(tokeniser, run_code=run_code)
