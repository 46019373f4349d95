"""What is asked of each image: its class, its labels, or its caption."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from arpo.distill._adversaries import Classifier
from arpo.distill._images import ImageSet
from arpo.distill._losses import label_loss, matching_loss
from arpo.distill._model import TEMPLATE, ZeroShotClassifier
from arpo.errors import DataError, require

ABSENT = "This is a photo with no {}."
Scores = dict[str, float]


class ImageTask:
    """Images, and the names that a model must choose among for them. `image_task` makes one."""

    loss = staticmethod(label_loss)

    def __init__(
        self, images: ImageSet, names: Sequence[str], template: str, absent: str | None = None
    ) -> None:
        self.images, self.names = images, list(names)
        self._template, self._absent = template, absent
        column = {name: index for index, name in enumerate(names)}
        self._columns = [[column[text] for text in texts] for texts in images.texts]

    def classifier(self, model: Any, names: Sequence[str]) -> ZeroShotClassifier:
        require(hasattr(model, "classifier"), "An image-to-text model needs a Captioning task.")
        return model.classifier(names, template=self._template, absent=self._absent)

    def question(self, rows: Sequence[int]) -> tuple[list[str], Tensor]:
        """The names that a training batch chooses among, and its labels."""
        return self.names, self.labels(rows)

    def labels(self, rows: Sequence[int]) -> Tensor:
        """The labels that go with `under_attack`."""
        raise NotImplementedError

    def under_attack(self, classifier: Classifier) -> Classifier:
        """What an evaluation's attack is aimed at, given the classifier over all the names."""
        return classifier

    def scores(self, clean: Tensor, attacked: Tensor, seen: Collection[str]) -> Scores:
        """From every image's logits over all the names. `seen` are the names trained on."""
        raise NotImplementedError

    def _matches(self, rows: Sequence[int]) -> Tensor:
        matches = torch.zeros(len(rows), len(self.names), dtype=torch.bool)
        for place, row in enumerate(rows):
            matches[place, self._columns[row]] = True
        return matches


class Classification(ImageTask):
    def labels(self, rows: Sequence[int]) -> Tensor:
        return torch.tensor([self._columns[row][0] for row in rows])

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
    def __init__(self, images: ImageSet, names: Sequence[str], template: str, absent: str) -> None:
        super().__init__(images, names, template, absent)
        counts = Counter(column for own in self._columns for column in own)
        # AUC is defined for these alone.
        self._varied = [column for column, count in counts.items() if count < len(images)]
        if not self._varied:
            raise DataError("There must be a label that some of the images have and some lack.")

    def labels(self, rows: Sequence[int]) -> Tensor:
        return self._matches(rows).long()

    def scores(self, clean: Tensor, attacked: Tensor, seen: Collection[str]) -> Scores:
        from sklearn.metrics import roc_auc_score

        present = self._matches(range(len(clean)))

        def auc(logits: Tensor) -> float:
            areas = [roc_auc_score(present[:, at], logits[:, at]) for at in self._varied]
            return float(sum(areas) / len(areas))

        return {"auc": auc(clean), "robust_auc": auc(attacked)}


class Retrieval(ImageTask):
    loss = staticmethod(matching_loss)

    def __init__(self, images: ImageSet) -> None:
        super().__init__(images, images.names, "{}")
        if min(len(images), len(self.names)) < 2:
            raise DataError("Retrieval needs two or more images, and two or more captions.")

    def question(self, rows: Sequence[int]) -> tuple[list[str], Tensor]:
        """One caption for each image, drawn at random. The batch's others are its wrong answers."""
        drawn = [own[int(torch.randint(len(own), ()))] for own in (self._columns[r] for r in rows)]
        columns, labels = torch.tensor(drawn).unique(return_inverse=True)
        names = [self.names[column] for column in columns]
        if len(names) == 1:
            names.append(self.names[columns[0] - 1])  # else there would be no wrong answer
        return names, labels

    def labels(self, rows: Sequence[int]) -> Tensor:
        return torch.tensor(rows)

    def under_attack(self, classifier: Classifier) -> Classifier:
        """Scores each image's best caption, or an attack could just swap one for another."""
        most = max(map(len, self._columns))
        groups = torch.tensor([(own * most)[:most] for own in self._columns])
        return lambda images: classifier(images)[:, groups].amax(2)

    def scores(self, clean: Tensor, attacked: Tensor, seen: Collection[str]) -> Scores:
        matches = self._matches(range(len(clean)))
        scores = Scores()
        for name, axis in (("text_recall_at_1", 1), ("image_recall_at_1", 0)):
            found, still = (
                matches.gather(axis, logits.argmax(axis, keepdim=True))
                for logits in (clean, attacked)
            )
            scores |= {name: _share(found), f"robust_{name}": _share(found & still)}
        return scores


def image_task(
    images: ImageSet,
    *,
    names: Sequence[str] | None = None,
    template: str = TEMPLATE,
    absent: str = ABSENT,
) -> ImageTask:
    """Classification, multi-label classification or retrieval, by the kind of `images`.

    Args:
        images: From `read_images`.
        names: Further classes or labels to choose among, beside those that the images have.
        template: Makes a prompt of a class or label. Captions are used as they are.
        absent: Makes a prompt of a label's absence.

    Example:
        >>> len(image_task(read_images("photos", size=32)).names) > 1
        True
    """
    require(not isinstance(names, str), f"names must be a list, got {names!r}.")
    if images.kind == "captions":
        return Retrieval(images)
    own = sorted({*images.names, *(names or ())})
    if images.kind == "labels":
        return MultiLabel(images, own, template, absent)
    if len(own) < 2:
        raise DataError(f"There must be two or more classes to choose among, got {own}.")
    return Classification(images, own, template)


def _share(flags: Tensor) -> float:
    return flags.cpu().double().mean().item()
