"""Splits the rows, so that no score comes from a text that was trained on."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence

from arpo.data._copies import folded_content
from arpo.errors import DataError, DataWarning, notify
from arpo.types import Example


def split(
    rows: Sequence[Example],
    share: float,
    seed: int,
    *,
    by_label: bool,
    content: Callable[[Example], Hashable],
) -> tuple[list[Example], list[Example]]:
    """Returns the training rows, and the held-out `share` of each domain and label.

    Rows of equal `content` stay on one side.
    """
    contents = [content(row) for row in rows]
    groups: dict[Hashable, dict[Hashable, None]] = defaultdict(dict)  # ordered sets
    for row, key in zip(rows, contents, strict=True):
        label = row.label if by_label else None
        groups[row.domain, label][key] = None

    rng = random.Random(seed)
    held_contents: set[Hashable] = set()
    for group in groups.values():
        count = max(1, round(share * len(group)))
        held_contents.update(rng.sample(list(group), min(count, len(group) - 1)))

    train = [row for row, key in zip(rows, contents, strict=True) if key not in held_contents]
    held_out = [row for row, key in zip(rows, contents, strict=True) if key in held_contents]
    if not train or not held_out:
        texts = len(set(contents))
        copies = f" They are copies of {texts} text(s)." if texts < len(rows) else ""
        raise DataError(
            f"The source's {len(rows)} rows are too few to hold any out for validation.{copies}"
        )
    return train, held_out


def few_shots(rows: Sequence[Example], shots: int, seed: int, *, by_label: bool) -> list[Example]:
    """Returns a random sample of `shots` rows for each label, or in all without `by_label`."""
    groups: dict[str | None, list[Example]] = defaultdict(list)
    for row in rows:
        groups[row.label if by_label else None].append(row)
    rng = random.Random(seed)
    sample = []
    for group in groups.values():
        sample += rng.sample(group, min(shots, len(group)))
    return sample


def without_repeats(
    targets: Sequence[Example], sources: Sequence[Example]
) -> tuple[list[Example], dict[str, int]]:
    """Returns the target rows that copy no source row, and how many did in each domain.

    The source's held-out rows count too. They steer the training, and with them every seed and
    method is scored on the same rows.
    """
    is_copy = _are_copies(targets, sources)
    fresh = [row for row, copied in zip(targets, is_copy, strict=True) if not copied]
    sizes = Counter(row.domain for row in targets)
    repeated = sizes - Counter(row.domain for row in fresh)
    for domain, count in repeated.items():
        if count == sizes[domain]:
            notify(
                f"All {count} rows of the target {domain} are also in the source, so it gets no "
                "score. Give it rows that are not trained on.",
                DataWarning,
            )
        else:
            notify(
                f"{count} of the {sizes[domain]} rows of the target {domain} are also in the "
                "source, and are left out of its score.",
                DataWarning,
            )
    return fresh, dict(repeated)


def notify_of_overlap(targets: Sequence[Example], rows: Sequence[Example], where: str) -> None:
    """Warns of target rows that are scored, though training saw their texts in `rows`."""
    is_copy = _are_copies(targets, rows)
    sizes = Counter(row.domain for row in targets)
    seen = Counter(row.domain for row, copied in zip(targets, is_copy, strict=True) if copied)
    for domain, count in seen.items():
        notify(
            f"{count} of the {sizes[domain]} rows of the target {domain} are also in {where}, "
            "which flatters its score.",
            DataWarning,
        )


def _are_copies(rows: Sequence[Example], others: Sequence[Example]) -> list[bool]:
    if not (rows and others):
        return [False] * len(rows)
    known = set(map(folded_content, others))
    return [folded_content(row) in known for row in rows]
