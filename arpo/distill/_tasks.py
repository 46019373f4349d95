"""The tasks of an image-text model: classification, multi-label classification and retrieval."""

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from arpo.distill._adversaries import Classifier
from arpo.distill._classifier import ZeroShotClassifier
from arpo.distill._images import ImageSet
from arpo.distill._losses import label_loss, matching_loss
from arpo.distill._model import TEMPLATE
from arpo.errors import DataError, require

ABSENT = "This is a photo with no {}."
Scores = dict[str, float]
T = TypeVar("T")


class ImageTask:
    """Images, and the names that a model must choose among for them. `image_task` makes one."""

    loss = staticmethod(label_loss)

    def __init__(
        self, images: ImageSet, names: Sequence[str], template: str, absent: str | None = None
    ) -> None:
        self.images = images
        self.names = list(names)
        self.template = template
        self.absent = absent
        # For each image, the columns of the logits that are right answers.
        column_of = {name: column for column, name in enumerate(names)}
        self._right_columns = [[column_of[text] for text in texts] for texts in images.texts]

    def classifier(self, model: Any, names: Sequence[str]) -> ZeroShotClassifier:
        """Returns the model as a classifier over those names, with this task's prompts."""
        require(hasattr(model, "classifier"), "An image-to-text model needs a Captioning task.")
        return model.classifier(names, template=self.template, absent=self.absent)

    def question(self, rows: Sequence[int]) -> tuple[list[str], Tensor]:
        """Returns the names that a training batch chooses among, and the batch's labels."""
        return self.names, self.labels(rows)

    def labels(self, rows: Sequence[int]) -> Tensor:
        """Returns the labels of those rows, to go with the logits of `under_attack`."""
        raise NotImplementedError

    def under_attack(self, classifier: Classifier) -> Classifier:
        """Returns the function that an evaluation attacks, given a classifier over all names."""
        return classifier

    def scores(self, clean: Tensor, attacked: Tensor, seen: Collection[str]) -> Scores:
        """Returns the task's metrics.

        Args:
            clean: The logits of every image, with shape (images, names).
            attacked: The logits of the attacked images, in the same shape.
            seen: The names that the model was trained on.
        """
        raise NotImplementedError

    def _right_answers(self, rows: Sequence[int]) -> Tensor:
        """Returns a mask of shape (rows, names) that is true where the name fits the image."""
        mask = torch.zeros(len(rows), len(self.names), dtype=torch.bool)
        for index, row in enumerate(rows):
            mask[index, self._right_columns[row]] = True
        return mask


class Classification(ImageTask):
    """Each image has one class. The scores are accuracies and risks."""

    def labels(self, rows: Sequence[int]) -> Tensor:
        return torch.tensor([self._right_columns[row][0] for row in rows])

    def scores(self, clean: Tensor, attacked: Tensor, seen: Collection[str]) -> Scores:
        labels = self.labels(range(len(clean)))
        right = clean.argmax(1) == labels
        # The clean image is in the ball too, so an attack cannot mend a mistake.
        robust = right & (attacked.argmax(1) == labels)
        scores = {
            "accuracy": _share(right),
            "robust_accuracy": _share(robust),
            "robust_risk": _share(~robust),
            "natural_risk": _share(~right),
            "boundary_risk": _share(right & ~robust),
        }
        unseen = torch.tensor([name not in seen for name in self.names])[labels]
        if unseen.any():
            scores["unseen_accuracy"] = _share(right[unseen])
            scores["unseen_robust_accuracy"] = _share(robust[unseen])
        return scores


class MultiLabel(ImageTask):
    """Each image has any number of labels. The score is the AUC, averaged over the labels."""

    def __init__(self, images: ImageSet, names: Sequence[str], template: str, absent: str) -> None:
        super().__init__(images, names, template, absent)
        counts = Counter(itertools.chain.from_iterable(self._right_columns))
        # AUC is defined only for a label that some images have and some lack.
        self._scored_columns = [column for column, count in counts.items() if count < len(images)]
        if not self._scored_columns:
            raise DataError("There must be a label that some of the images have and some lack.")

    def labels(self, rows: Sequence[int]) -> Tensor:
        return self._right_answers(rows).long()

    def scores(self, clean: Tensor, attacked: Tensor, seen: Collection[str]) -> Scores:
        from sklearn.metrics import roc_auc_score

        present = self._right_answers(range(len(clean)))

        def mean_auc(logits: Tensor) -> float:
            areas = [
                roc_auc_score(present[:, column], logits[:, column])
                for column in self._scored_columns
            ]
            return float(sum(areas) / len(areas))

        return {"auc": mean_auc(clean), "robust_auc": mean_auc(attacked)}


class Retrieval(ImageTask):
    """Each image has one or more captions to be matched with. The scores are recalls at 1."""

    loss = staticmethod(matching_loss)

    def __init__(self, images: ImageSet) -> None:
        super().__init__(images, images.names, "{}")
        if min(len(images), len(self.names)) < 2:
            raise DataError("Retrieval needs two or more images, and two or more captions.")

    def question(self, rows: Sequence[int]) -> tuple[list[str], Tensor]:
        """Draws a caption for each image. The other captions in the batch are its negatives."""
        drawn = [draw_one(self._right_columns[row]) for row in rows]
        columns, labels = torch.tensor(drawn).unique(return_inverse=True)
        names = [self.names[column] for column in columns]
        if len(names) == 1:
            names.append(self.names[columns[0] - 1])  # else there would be no negative
        return names, labels

    def labels(self, rows: Sequence[int]) -> Tensor:
        return torch.tensor(rows)

    def under_attack(self, classifier: Classifier) -> Classifier:
        """Returns a classifier with a class for each image, whose logit is its best caption's.

        Otherwise an attack could succeed by swapping one right caption for another.
        """
        width = max(len(columns) for columns in self._right_columns)
        # An image with fewer captions repeats them, so that the groups form a rectangle.
        groups = torch.tensor([(columns * width)[:width] for columns in self._right_columns])
        return lambda images: classifier(images)[:, groups].amax(2)

    def scores(self, clean: Tensor, attacked: Tensor, seen: Collection[str]) -> Scores:
        right_answers = self._right_answers(range(len(clean)))
        scores: Scores = {}
        for name, axis in (("text_recall_at_1", 1), ("image_recall_at_1", 0)):
            clean_hits = right_answers.gather(axis, clean.argmax(axis, keepdim=True))
            attacked_hits = right_answers.gather(axis, attacked.argmax(axis, keepdim=True))
            scores[name] = _share(clean_hits)
            scores[f"robust_{name}"] = _share(clean_hits & attacked_hits)
        return scores


def image_task(
    images: ImageSet,
    *,
    names: Sequence[str] | None = None,
    template: str = TEMPLATE,
    absent: str = ABSENT,
) -> ImageTask:
    """Returns a classification, multi-label or retrieval task, by the kind of the images' texts.

    Args:
        images: The result of `read_images`.
        names: Further classes or labels to choose among, beside those that the images have.
        template: The prompt for a class or label. Captions are used as they are.
        absent: The prompt for a label's absence.

    Example:
        >>> len(image_task(read_images("photos", size=32)).names) > 1
        True
    """
    require(not isinstance(names, str), f"names must be a list, got {names!r}.")
    if images.kind == "captions":
        return Retrieval(images)
    choices = sorted({*images.names, *(names or ())})
    if images.kind == "labels":
        return MultiLabel(images, choices, template, absent)
    if len(choices) < 2:
        raise DataError(f"There must be two or more classes to choose among, got {choices}.")
    return Classification(images, choices, template)


def draw_one(items: Sequence[T]) -> T:
    """Returns a random item, drawn with torch's default generator."""
    return items[int(torch.randint(len(items), ()))]


def _share(flags: Tensor) -> float:
    return flags.cpu().double().mean().item()
