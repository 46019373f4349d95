"""Parts the rows, so that no score comes from a text that was trained on."""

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
    """Holds out that share of each domain and label. Rows of equal `content` stay on one side."""
    contents = [content(row) for row in rows]
    cells: dict[Hashable, dict[Hashable, None]] = defaultdict(dict)  # ordered sets
    for row, key in zip(rows, contents, strict=True):
        cells[row.domain, row.label if by_label else None][key] = None

    rng = random.Random(seed)
    held: set[Hashable] = set()
    for cell in cells.values():
        count = max(1, round(share * len(cell)))
        held.update(rng.sample(list(cell), min(count, len(cell) - 1)))

    train = [row for row, key in zip(rows, contents, strict=True) if key not in held]
    held_out = [row for row, key in zip(rows, contents, strict=True) if key in held]
    if not train or not held_out:
        texts = len(set(contents))
        copies = f" They are copies of {texts} text(s)." if texts < len(rows) else ""
        raise DataError(
            f"The source's {len(rows)} rows are too few to hold any out for validation.{copies}"
        )
    return train, held_out


def few_shots(rows: Sequence[Example], shots: int, seed: int, *, by_label: bool) -> list[Example]:
    """That many rows of each label, or of all."""
    cells: dict[str | None, list[Example]] = defaultdict(list)
    for row in rows:
        cells[row.label if by_label else None].append(row)
    rng = random.Random(seed)
    return [row for cell in cells.values() for row in rng.sample(cell, min(shots, len(cell)))]


def without_repeats(
    targets: Sequence[Example], sources: Sequence[Example]
) -> tuple[list[Example], dict[str, int]]:
    """The target rows that are no copy of a source row, and by domain how many were.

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
    """For target rows that are scored, though training saw their texts."""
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
