"""Everything that goes to stderr: progress, notices and errors."""

import contextlib
import logging
import re
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import typer
from rich import progress as bars
from rich.console import Console
from rich.text import Text

from arpo.errors import ArpoError, ArpoWarning

_SECONDS_BETWEEN_LINES = 5
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def literal(value: object, style: str = "") -> Text:
    """Makes a user's text safe to print: rich's markup and escape codes in it have no effect."""
    return Text(_CONTROL.sub(lambda match: repr(match[0])[1:-1], str(value)), style)


class _Reading(NamedTuple):
    """How much of a stage was done, and when."""

    time: float
    done: int


class _Progress:
    """A bar for the current stage on a terminal, and otherwise a line every few seconds.

    A thread prints the lines, since a stage may go a long while between calls. It also shows
    `first_stage`, if no other has begun by then.
    """

    def __init__(self, console: Console, first_stage: str) -> None:
        self._console = console
        self._stage = first_stage
        self._total = 0
        self._first = _Reading(time.monotonic(), 0)
        self._latest = self._first
        self._bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeRemainingColumn(),
            console=console,
            redirect_stdout=False,
            refresh_per_second=2,
            transient=True,
        )
        self._bar = self._bars.add_task(first_stage, total=None)
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._show_periodically, daemon=True)
        self._thread.start()

    def __call__(self, stage: str, done: int, total: int) -> None:
        """A `total` of 0 means that it is unknown."""
        with self._lock:
            self._latest = _Reading(time.monotonic(), done)
            self._total = total
            if stage != self._stage:
                self._begin(stage)
            self._bars.update(self._bar, completed=done)

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        if self._bars.live.is_started:
            self._bars.stop()

    def _begin(self, stage: str) -> None:
        self._stage = stage
        self._first = self._latest
        total = self._total if self._total else None
        self._bars.reset(self._bar, description=literal(stage).plain, total=total)
        if self._console.is_terminal:
            self._bars.start()
        else:
            self._console.print(literal(f"{stage} ..."))

    def _show_periodically(self) -> None:
        while not self._closed.wait(_SECONDS_BETWEEN_LINES):
            with self._lock:
                if not self._stage:
                    continue
                if self._console.is_terminal:
                    self._bars.start()
                elif time.monotonic() - self._first.time > _SECONDS_BETWEEN_LINES / 2:
                    self._console.print(literal(self._line()))

    def _line(self) -> str:
        """Such as "Training: 10 of 50, 0:42 left"."""
        done = self._latest.done
        if self._total > 1:
            count = f"{done:,} of {self._total:,}, "
        elif done > self._total:
            count = f"{done:,}, "
        else:
            count = ""
        if self._first.done < done < self._total:
            seconds_each = (self._latest.time - self._first.time) / (done - self._first.done)
            timing = f"{_minutes_and_seconds(seconds_each * (self._total - done))} left"
        else:
            timing = f"{_minutes_and_seconds(time.monotonic() - self._first.time)} so far"
        return f"{self._stage}: {count}{timing}"


def _minutes_and_seconds(duration: float) -> str:
    minutes, seconds = divmod(round(duration), 60)
    return f"{minutes}:{seconds:02d}"


@contextlib.contextmanager
def _logged(say: Callable[[str], None]) -> Iterator[None]:
    """Passes on what the library logs, such as which task and columns it chose."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(record.getMessage())

    logger = logging.getLogger("arpo")
    handler = Handler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextlib.contextmanager
def session(
    on_interrupt: str = "Interrupted.", doing: str = ""
) -> Iterator[Callable[[str, int, int], None]]:
    """Yields a progress callback, prints each warning once, and exits with 2 on an `ArpoError`.

    `doing` names the work before the first stage, and shows only if that is slow. Print results
    after the session: on a terminal they would land in its bar.
    """
    console = Console(file=sys.stderr, soft_wrap=True)
    shown: set[str] = set()

    def say(kind: str, style: str, message: object) -> None:
        console.print(Text(f"{kind}: ", style) + literal(message))

    def show(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        # A library's deprecations are addressed to the code that calls it, and not to our user.
        if issubclass(category, FutureWarning) or str(message) in shown:
            return
        shown.add(str(message))
        say("note" if issubclass(category, ArpoWarning) else "warning", "yellow", message)

    try:
        with (
            warnings.catch_warnings(),
            contextlib.closing(_Progress(console, doing)) as progress,
            _logged(lambda message: show(message, ArpoWarning)),
        ):
            warnings.simplefilter("always", ArpoWarning)
            warnings.showwarning = show
            yield progress
    except ArpoError as error:
        say("error", "bold red", error)
        raise typer.Exit(2) from None
    except KeyboardInterrupt:
        say("stopped", "yellow", on_interrupt)
        raise typer.Exit(130) from None
