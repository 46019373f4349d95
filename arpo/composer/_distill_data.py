"""The images that a config names, as a task to train on and tasks to score."""

import random
from dataclasses import dataclass

from arpo.composer._distill_schema import DistillConfig
from arpo.distill import ImageSet, image_task, read_images
from arpo.distill._tasks import ImageTask
from arpo.errors import ConfigError, DataError
from arpo.types import Progress


@dataclass(frozen=True)
class ImageTasks:
    train: ImageTask
    scored: dict[str, ImageTask]
    fingerprints: list[str]

    def check_files(self, progress: Progress) -> None:
        """Decodes each image once, so that a corrupt one is named before any training is spent."""
        sets = [task.images for task in (self.train, *self.scored.values())]
        rows = [(images, row) for images in sets for row in range(len(images))]
        for done, (images, row) in enumerate(rows, 1):
            images.load([row])
            progress("Checking images", done, len(rows))


def read_tasks(config: DistillConfig, *, size: int, crop: bool) -> ImageTasks:
    data = config.data
    if not data.source:
        raise ConfigError("There are no images to train on. Pass --source DIR, or set data.source.")
    columns = {"image": data.image, "label": data.label, "caption": data.caption}
    source, *targets = (
        read_images(path, size=size, crop=crop, **columns) for path in (data.source, *data.target)
    )
    train, scored = source, dict[str, ImageSet]()
    if data.validation:
        train, scored["validation"] = source.split(data.validation, seed=config.seed)
    scored |= zip(data.target, targets, strict=True)
    if data.hold_out and source.kind != "classes":
        raise ConfigError(f"data.hold_out needs classes, but {data.source} has {source.kind}.")

    def task(name: str, images: ImageSet, choices: list[str]) -> ImageTask:
        try:
            return image_task(images, names=choices, template=data.template, absent=data.absent)
        except DataError as error:
            raise DataError(f"{name}: {error}") from None

    return ImageTasks(
        task(data.source, train.without(data.hold_out), []),
        {
            name: task(name, _sample(own, config.evaluation.rows), _choices(own, source))
            for name, own in scored.items()
        },
        [images.fingerprint() for images in (source, *targets)],
    )


def _sample(images: ImageSet, most: int) -> ImageSet:
    if not 0 < most < len(images):
        return images
    return images.subset(sorted(random.Random(0).sample(range(len(images)), most)))


def _choices(images: ImageSet, source: ImageSet) -> list[str]:
    """A set that shares a class with the source faces all of its classes. Another, its own."""
    related = images.kind == source.kind and not set(images.names).isdisjoint(source.names)
    return images.names + source.names * related
