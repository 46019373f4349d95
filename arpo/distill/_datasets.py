"""Turns a run's images into one task to train on and several tasks to score."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from arpo.distill._captioner import CaptionerSource
from arpo.distill._captioning import Captioning
from arpo.distill._images import ImageSet
from arpo.distill._sources import Source
from arpo.distill._tasks import ImageTask, image_task
from arpo.errors import ConfigError, DataError
from arpo.types import Progress

_HELD_OUT = "held-out classes alone"
_MOST_CHECKED_ROWS = 500


@dataclass(frozen=True, kw_only=True)
class ImageTasks:
    """The tasks of a run.

    Attributes:
        train: The task to train on.
        validation: Held-out images of the classes that are trained on, to choose a step by.
        scored: The tasks to score, by the names under which they are reported.
        held_out: The classes of the source that are never trained on.
        fingerprints: A hash of the source and of each target, by which a resumed run knows them.
    """

    train: ImageTask
    validation: ImageTask | None
    scored: dict[str, ImageTask]
    held_out: Sequence[str]
    fingerprints: list[str]

    def check_files(self, progress: Progress) -> None:
        """Decodes each image once, so that a corrupt one is named before the training starts."""
        tasks = (self.train, self.validation, *self.scored.values())
        image_sets = [task.images for task in tasks if task is not None]
        total = sum(len(images) for images in image_sets)
        done = 0
        for images in image_sets:
            for row in range(len(images)):
                images.load([row])
                done += 1
                progress("Checking images", done, total)


def read_image_tasks(
    source: str | None,
    targets: Sequence[str],
    *,
    read: Callable[[str], ImageSet],
    model: Source,
    hold_out: Sequence[str],
    validation: float,
    template: str,
    absent: str,
    max_scored_rows: int,
    seed: int,
) -> ImageTasks:
    """Lists the images of a run, and splits them into tasks.

    Args:
        source: The folder or table to train on.
        targets: The folders or tables that are only scored.
        read: Lists the images at a path, as `read_images` does.
        model: The student's model. For an image-to-text model, the tasks are `Captioning`.
        hold_out: Classes of the source that are scored but never trained on.
        validation: The share of the source that is held out and scored.
        template: The prompt for a class or label.
        absent: The prompt for a label's absence.
        max_scored_rows: The most images of each set that are scored. 0 is all of them.
        seed: The seed of the validation split.
    """
    if not source:
        raise ConfigError("There are no images to train on. Pass --source DIR, or set data.source.")
    source_images = read(source)
    target_images = [read(path) for path in targets]

    train_images = source_images
    scored_images: dict[str, ImageSet] = {}
    if validation:
        train_images, validation_images = source_images.split(validation, seed=seed)
        scored_images["validation"] = validation_images
    scored_images.update(zip(targets, target_images, strict=True))
    if hold_out and source_images.kind != "classes":
        raise ConfigError(f"data.hold_out needs classes, but {source} has {source_images.kind}.")

    def make_task(name: str, images: ImageSet, choices: list[str]) -> ImageTask:
        try:
            if isinstance(model, CaptionerSource):
                return Captioning(images, model)
            return image_task(images, names=choices, template=template, absent=absent)
        except DataError as error:
            raise DataError(f"{name}: {error}") from None

    train = make_task(source, train_images.without(hold_out), choices=[])
    validation_task = None
    if validation:
        rows = [
            row
            for row, texts in enumerate(validation_images.texts)
            if set(hold_out).isdisjoint(texts)
        ]
        if rows:
            most_rows = min(max_scored_rows or _MOST_CHECKED_ROWS, _MOST_CHECKED_ROWS)
            images = _sample(validation_images.subset(rows), most_rows)
            validation_task = make_task("validation", images, train.names)
    scored = {}
    for name, images in scored_images.items():
        choices = _choices(images, source_images)
        scored[name] = make_task(name, _sample(images, max_scored_rows), choices)
    if len(set(hold_out)) > 1:
        unseen = source_images.without(train.names)
        scored[_HELD_OUT] = make_task(_HELD_OUT, _sample(unseen, max_scored_rows), unseen.names)

    fingerprints = [images.fingerprint() for images in (source_images, *target_images)]
    return ImageTasks(
        train=train,
        validation=validation_task,
        scored=scored,
        held_out=hold_out,
        fingerprints=fingerprints,
    )


def _sample(images: ImageSet, max_rows: int) -> ImageSet:
    """Returns a fixed random sample of at most `max_rows` images, where 0 means all of them."""
    if not 0 < max_rows < len(images):
        return images
    rows = random.Random(0).sample(range(len(images)), max_rows)
    return images.subset(sorted(rows))


def _choices(images: ImageSet, source: ImageSet) -> list[str]:
    """Returns a scored set's classes, with all of the source's if the two share any."""
    shares_a_class = not set(images.names).isdisjoint(source.names)
    if images.kind == source.kind and shares_a_class:
        return images.names + source.names
    return images.names
