"""The teacher of a run: a Hugging Face model, or the student of a finished run."""

import copy
import hashlib
from collections.abc import Mapping
from typing import Any

import safetensors.torch
from torch import nn

from arpo.distill._captioner import CaptionerSource
from arpo.distill._objectives import Distillation, Objective
from arpo.distill._sources import Source, open_source
from arpo.distill._student import Student, load_student
from arpo.errors import ConfigError, ConfigWarning, RunError, notify
from arpo.models import identity
from arpo.runs import MANIFEST, WEIGHTS, RunFolder


class Teacher:
    """A teacher that has been found, but whose weights have not been read.

    Args:
        name: A Hugging Face model, or the folder of a finished run.
        revision: The model's branch, tag or commit.
        tower: A module that takes the place of the teacher's image tower. It is copied.
        prompt: What an image-to-text model is asked. A run keeps the prompt that it stored.
        image_size: The side in pixels that a model's tower runs at. 0 is the published size.
        tecoa_steps: The steps of TeCoA that are to make it robust, before it teaches.

    Attributes:
        identity: What a manifest records of the teacher, to notice if its weights change.
    """

    def __init__(
        self,
        name: str,
        revision: str | None,
        *,
        tower: nn.Module | None,
        prompt: str | None,
        image_size: int = 0,
        tecoa_steps: int = 0,
    ) -> None:
        if tower is not None and not isinstance(tower, nn.Module):
            raise ConfigError(f"teacher.tower must be an nn.Module, got {tower!r}.")
        self.tecoa_steps = tecoa_steps
        self._tower = copy.deepcopy(tower)
        self._source: Source | RunFolder

        run = RunFolder(name)
        if run.has(MANIFEST):
            if not run.has(WEIGHTS):
                raise RunError(f"The teacher's run, {name}, has no model yet. Finish it first.")
            self._source = run
            self.identity = {"name": name, "revision": None, "sha256": run.digest()}
        else:
            self._source = open_source(name, revision, prompt=prompt, image_size=image_size)
            if tower is not None and isinstance(self._source, CaptionerSource):
                raise ConfigError(f"{name} writes captions, so it takes no teacher.tower.")
            self.identity = identity(self._source.name, self._source.revision)
            if tower is not None:
                self.identity["sha256"] = _weights_digest(tower)

    def is_same_as(self, recorded: Mapping[str, Any]) -> bool:
        """Compares with a recorded `identity`, which has fewer keys in a run of format 1."""
        return all(self.identity.get(key) == value for key, value in recorded.items())

    def load(self) -> Any:
        """Reads the weights, and returns the model."""
        if isinstance(self._source, RunFolder):
            return load_student(self._source.path, tower=self._tower)
        if isinstance(self._source, CaptionerSource):
            return self._source.load()
        return self._source.load(tower=self._tower)


def find_teacher(
    objective: Objective,
    student: Student,
    *,
    name: str | None,
    revision: str | None,
    tower: nn.Module | None,
    tecoa_steps: int,
) -> Teacher | None:
    """Returns the teacher of a run, or None if its objective needs none.

    Without a `name`, the teacher is the student's model as published, at the student's image size.
    That model is not robust, so if it is to teach on attacked images, it first takes `tecoa_steps`.
    """
    is_given = bool(name) or tower is not None
    if not objective.needs_teacher:
        if is_given:
            notify(f"{type(objective).__name__} uses no teacher, so none is loaded.", ConfigWarning)
        return None
    if name:
        return Teacher(name, revision, tower=tower, prompt=student.spec.prompt)

    teaches_under_attack = isinstance(objective, Distillation) and objective.adversary is not None
    return Teacher(
        student.source.name,
        revision or student.source.revision,
        tower=tower,
        prompt=student.spec.prompt,
        image_size=student.spec.image_size,
        tecoa_steps=tecoa_steps if teaches_under_attack and not is_given else 0,
    )


def _weights_digest(tower: nn.Module) -> str:
    # safetensors refuses tensors that share memory or are not contiguous, so each is copied flat.
    state = {name: value.cpu().flatten().clone() for name, value in tower.state_dict().items()}
    return hashlib.sha256(safetensors.torch.save(state)).hexdigest()
