"""The student of a run: how it is built, recorded in the manifest, and loaded again."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from arpo._torch import seeded
from arpo.distill._backbone import BackboneTower
from arpo.distill._captioner import CaptionerSource
from arpo.distill._sources import Source, open_source
from arpo.distill._towers import ConvTower
from arpo.errors import ConfigError, InputError, RunError, unknown
from arpo.models import check_unchanged, identity, loading, pinned
from arpo.runs import MANIFEST, WEIGHTS, RunFolder, current_distill_manifest

PRETRAINED = "pretrained"
CONV = "conv"
_BUILT_IN_TOWERS = (PRETRAINED, CONV)
_CONV_IMAGE_SIZE = 32


@dataclass(frozen=True, kw_only=True)
class StudentSpec:
    """How a student is built from a published model. A run's manifest stores these fields.

    Attributes:
        tower: "pretrained" for the model's image tower, "conv" for a new `ConvTower`, the name of
            an image model for a `BackboneTower`, or a description of a module from the user.
        width: The width of a `ConvTower`.
        visual_prompts: The number of visual prompt tokens to tune. 0 tunes the whole tower.
        image_size: The side in pixels that the model's tower runs at. 0 is the published size.
        prompt: What an image-to-text model is asked. None is the default of `open_captioner`.
    """

    tower: str
    width: int
    visual_prompts: int
    image_size: int
    prompt: str | None

    @property
    def tunes_published_tower(self) -> bool:
        """Whether all of the model's image tower is tuned, with nothing added or swapped."""
        return self.tower == PRETRAINED and not self.visual_prompts


@dataclass(frozen=True, kw_only=True)
class Student:
    """A student whose parts have been found, but whose weights have not been read.

    Attributes:
        name: The model's name, as it was given.
        source: The model that gives the text side, and by default the tower.
        spec: How the tower is built and tuned.
        backbone: The identity of the image model that `spec.tower` names, if it names one.
        tower: A module from the user, which takes the place of any other tower.
    """

    name: str
    source: Source
    spec: StudentSpec
    backbone: Mapping[str, Any] | None
    tower: nn.Module | None

    @property
    def image_size(self) -> int:
        """The side in pixels that images are read at, unless another is asked for."""
        if self.spec.tower == CONV:
            return _CONV_IMAGE_SIZE
        return self.source.image_size

    @property
    def has_transformers_class(self) -> bool:
        """Whether the trained model can be saved for `from_pretrained`. Any other needs ONNX."""
        if isinstance(self.source, CaptionerSource):
            return True
        return self.spec.tunes_published_tower and not self.spec.image_size

    def load(self, seed: int = 0) -> Any:
        """Returns the untrained model. `seed` initialises any new weights."""
        if isinstance(self.source, CaptionerSource):
            return self.source.load()
        with seeded(seed):
            tower = self.tower
            if tower is None:
                tower = self._new_tower(self.source.dimension)
            return self.source.load(tower=tower, prompts=self.spec.visual_prompts)

    def manifest_entries(self) -> dict[str, Any]:
        """Returns the entries of a run's manifest that `recorded_student` reads."""
        return {
            "student": identity(self.source.name, self.source.revision),
            "student_spec": dataclasses.asdict(self.spec),
            "tower": self.backbone,
        }

    def _new_tower(self, dimension: int) -> nn.Module | None:
        """Returns the tower that replaces the model's, or None if the model keeps its tower."""
        if self.backbone:
            check_unchanged(self.backbone)
            revision = self.backbone["revision"]
            return BackboneTower(self.backbone["name"], dimension, revision=revision)
        if self.spec.tower == CONV:
            return ConvTower(dimension, width=self.spec.width)
        return None


def find_student(
    name: str, revision: str | None, spec: StudentSpec, tower: nn.Module | None
) -> Student:
    """Finds the models that a new student is made of, and checks that they fit together."""
    if tower is not None and not isinstance(tower, nn.Module):
        raise ConfigError(f"model.tower must be an nn.Module, got {tower!r}.")
    names_backbone = tower is None and spec.tower not in _BUILT_IN_TOWERS
    if names_backbone and "/" not in spec.tower and not Path(spec.tower).is_dir():
        raise ConfigError(
            f"{unknown('value of model.tower', spec.tower, _BUILT_IN_TOWERS)} Or name an image "
            "model, such as facebook/dinov2-small."
        )
    if spec.visual_prompts and spec.tower != PRETRAINED:
        raise ConfigError("model.tuning=prompt needs the model's own tower: unset model.tower.")

    backbone = _identify_backbone(spec.tower) if names_backbone else None
    source = open_source(name, revision, prompt=spec.prompt, image_size=spec.image_size)
    if isinstance(source, CaptionerSource) and not spec.tunes_published_tower:
        raise ConfigError(
            f"{name} writes captions, so its own tower is tuned in full. Unset model.tower and "
            "model.tuning."
        )
    return Student(name=name, source=source, spec=spec, backbone=backbone, tower=tower)


def recorded_student(manifest: Mapping[str, Any], tower: nn.Module | None) -> Student:
    """Returns the student that a run's manifest describes, with its models at their revisions."""
    fields = [field.name for field in dataclasses.fields(StudentSpec)]
    spec = StudentSpec(**{field: manifest["student_spec"][field] for field in fields})
    model = manifest["student"]
    source = open_source(
        model["name"], model["revision"], prompt=spec.prompt, image_size=spec.image_size
    )
    check_unchanged(model)
    return Student(
        name=model["name"], source=source, spec=spec, backbone=manifest["tower"], tower=tower
    )


def load_student(path: str | os.PathLike[str], *, tower: nn.Module | None = None) -> Any:
    """Returns the trained student of a run of `arpo distill`. It runs no code from the folder.

    The student is an `ImageTextModel`, or for captioning a model with `caption(images)`.

    Args:
        path: The run folder.
        tower: If the run trained a module that you passed in, a module of the same architecture.
            The weights are loaded into it.

    Example:
        >>> classify = arpo.load_student("runs/student").classifier(["cat", "dog"])
        >>> classify(torch.rand(4, 3, 32, 32)).shape
        torch.Size([4, 2])
    """
    folder = RunFolder(path)
    if folder.manifest().get("kind") != "distill":
        raise RunError(f"{folder.path} holds no image model. Open it with arpo.load.")
    if not folder.has(WEIGHTS):
        raise RunError(f"{folder.path} has no model yet. Run its command again to finish it.")
    manifest = current_distill_manifest(folder)
    try:
        tower_name = manifest["student_spec"]["tower"]
        needs_users_tower = tower_name not in _BUILT_IN_TOWERS and not manifest["tower"]
        if needs_users_tower and tower is None:
            raise RunError(
                f"{folder.path} trained a tower of your own, {tower_name}. Pass one like it, as "
                "tower= to load_student or as teacher.tower."
            )
        model = recorded_student(manifest, tower).load()
        model.load_tuned_state(folder.read_weights(WEIGHTS))
    except InputError as error:
        raise RunError(f"{folder.path / WEIGHTS}: {error}") from None
    except KeyError as error:
        raise RunError(f"{folder.path / MANIFEST} is damaged: it has no {error}.") from None
    return model


def _identify_backbone(name: str) -> dict[str, Any]:
    """Returns what a run records of an image model, which is fetched far enough to be pinned."""
    from transformers.utils import cached_file

    with loading(name):
        cached_file(name, "config.json")
    name, revision = pinned(name, None)
    return identity(name, revision)
