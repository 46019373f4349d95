"""The kinds of parameter that a search space is declared with."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

from arpo.errors import require

# A difference under this share of a step is put down to rounding.
STEP_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Float:
    """A number from `low` to `high`.

    With `step`, it is `low` plus a whole number of steps, and no more than `high`. `log` changes
    how the range is searched, and not which values it has. With `when={"name": value}` it exists
    only where that earlier parameter has that value.

    Example:
        >>> study = Study({"x": Float(1e-4, 1e-1, log=True)}, {"loss": "min"}, acquisition="sobol")
        >>> 1e-4 <= study.ask().params["x"] <= 1e-1
        True
        >>> study = Study({"x": Float(0.1, 0.3, step=0.1)}, {"loss": "min"})
        >>> sorted(study.ask().params["x"] for _ in range(3))
        [0.1, 0.2, 0.3]
    """

    low: float
    high: float
    log: bool = False
    _: KW_ONLY
    step: float | None = None
    when: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        require(
            -math.inf < self.low < self.high < math.inf,
            f"Need finite low < high, got {self.low} and {self.high}.",
        )
        require(not self.log or self.low > 0, f"A log scale needs low > 0, got {self.low}.")
        if self.step is not None:
            is_number = isinstance(self.step, Real) and not isinstance(self.step, bool)
            require(
                is_number and 0 < self.step <= (self.high - self.low) * (1 + STEP_TOLERANCE),
                f"step must be above 0 and at most high - low, got {self.step!r} "
                f"for {self.low} to {self.high}.",
            )


@dataclass(frozen=True)
class Int(Float):
    """A whole number from `low` to `high`, both included. The options are as for `Float`.

    Example:
        >>> study = Study({"x": Int(1, 3)}, {"loss": "min"}, acquisition="sobol")
        >>> study.ask().params["x"] in (1, 2, 3)
        True
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.low % 1 == self.high % 1 == 0,
            f"Int needs whole ends, got {self.low} and {self.high}.",
        )
        if self.step is not None:
            require(self.step % 1 == 0, f"Int needs a whole step, got {self.step}.")


@dataclass(frozen=True)
class Choice:
    """One of `options`, which have no order. `when` is as for `Float`.

    Example:
        >>> study = Study({"x": Choice(["a", "b"])}, {"loss": "min"}, acquisition="sobol")
        >>> study.ask().params["x"] in "ab"
        True
    """

    options: Sequence[Any]
    _: KW_ONLY
    when: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        options = self.options.tolist() if hasattr(self.options, "tolist") else self.options
        require(
            isinstance(options, Sequence) and len(options) > 0 and not isinstance(options, str),
            "Choice needs a list of options.",
        )
        # A study is stored as JSON, which has no NumPy values.
        was_array = options is not self.options
        if was_array or any(plain(option) is not option for option in options):
            object.__setattr__(self, "options", [plain(option) for option in options])


Parameter = Float | Int | Choice


def plain(value: Any) -> Any:
    """Returns a scalar of NumPy or torch as a Python value, and anything else unchanged."""
    return value.item() if getattr(value, "ndim", None) == 0 else value
