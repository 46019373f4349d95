"""Samples of rows that depend on the rows' content, and not on their order."""

import heapq
import random
from collections import Counter, defaultdict
from collections.abc import Sequence

from arpo.evaluation._answers import true_label_set
from arpo.tasks import Task
from arpo.types import Example

# Labels that chance left out may take this share of a sample, or of a small one this many places.
_SHARE_FOR_ABSENT_LABELS = 0.1
_PLACES_FOR_ABSENT_LABELS = 3


def fixed_sample(examples: Sequence[Example], rows: int, seed: int = 0) -> list[Example]:
    """Returns up to `rows` examples, chosen by their content and not by their order."""
    prefix = str(seed) if seed else ""

    def rank(row: Example) -> float:
        return random.Random(f"{prefix}{row.text} {row.pair}").random()

    return heapq.nsmallest(rows, examples, key=rank)


def stratified_sample(
    task: Task, examples: Sequence[Example], rows: int, seed: int = 0
) -> list[Example]:
    """Returns up to `rows` examples, from each label in proportion to its share.

    A label that is too rare to earn a row still gets one. Only a few places go to such labels, or
    a long tail of them would outweigh the common ones.
    """
    if not task.labels or not 0 < rows < len(examples):
        return fixed_sample(examples, rows, seed)
    strata = _strata(task, examples)
    places = _places({label: len(members) for label, members in strata.items()}, rows, seed)
    sample = []
    for label in sorted(strata):
        sample += fixed_sample(strata[label], places[label], seed)
    return sample


def _strata(task: Task, examples: Sequence[Example]) -> dict[str, list[Example]]:
    """Groups the rows by label. A row with several labels goes with the rarest of them."""
    label_sets = [true_label_set(task, row) for row in examples]
    counts = Counter(label for labels in label_sets for label in labels)
    strata = defaultdict(list)
    for row, labels in zip(examples, label_sets, strict=True):
        rarest = min(sorted(labels), key=counts.__getitem__, default="")
        strata[rarest].append(row)
    return strata


def _places(sizes: dict[str, int], rows: int, seed: int) -> Counter[str]:
    """Returns how many of the sample's rows each label gets."""
    # Systematic sampling: each label's rows are spread evenly over 0 to 1, from a random start.
    positions = []
    for label, size in sizes.items():
        start = random.Random(f"{seed} {label}").random()
        positions += [((start + index) / size, label) for index in range(min(size, rows))]
    places = Counter(label for _, label in heapq.nsmallest(rows, positions))

    absent = sorted(sizes.keys() - places.keys(), key=lambda label: (-sizes[label], label))
    spare = max(_PLACES_FOR_ABSENT_LABELS, int(_SHARE_FOR_ABSENT_LABELS * rows))
    for label in absent[:spare]:
        largest, count = places.most_common(1)[0]
        if count == 1:
            break
        places[largest] -= 1
        places[label] = 1
    return places
