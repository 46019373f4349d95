"""The groups of rows that a test or an estimate conditions on."""

from torch import Tensor

from arpo.errors import InputError, ReliabilityWarning, notify
from arpo.estimators._inputs import SMALLEST_GROUP


def usable_groups(given: Tensor) -> list[Tensor]:
    """Returns the row indices, on the CPU, of each of the (n,) labels that has enough rows.

    With no such label there is nothing to measure, which is an error and not independence.
    """
    labels, order = given.cpu().long().sort(stable=True)
    counts = labels.unique_consecutive(return_counts=True)[1]
    groups = [rows for rows in order.split(counts.tolist()) if len(rows) >= SMALLEST_GROUP]
    advice = "Merge its labels into fewer, or pass it as floats if it is a quantity."
    if not groups:
        raise InputError(
            f"No label in given has {SMALLEST_GROUP} rows ({len(counts)} labels in {len(given)} "
            f"rows), so dependence within them cannot be measured. {advice}"
        )
    used = sum(map(len, groups))
    if 2 * used < len(given):
        notify(
            f"Only {used} of {len(given)} rows count, as the others' labels in given have under "
            f"{SMALLEST_GROUP} rows. {advice}",
            ReliabilityWarning,
        )
    return groups
