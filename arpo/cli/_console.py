"""Everything that goes to stderr: progress, notices and errors."""

import contextlib
import logging
import re
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import typer
from rich import progress as bars
from rich.console import Console
from rich.text import Text

from arpo.errors import ArpoError, ArpoWarning

_SECONDS_BETWEEN_LINES = 5
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def literal(value: object, style: str = "") -> Text:
    """Users' text as text: neither rich's markup nor the terminal's escape codes act."""
    return Text(_CONTROL.sub(lambda match: repr(match[0])[1:-1], str(value)), style)


class _Progress:
    """A bar for the current stage on a terminal, and otherwise a line every few seconds.

    A thread prints the lines, since a stage may go a long while between calls. It also shows the
    `first` stage, if no other has begun by then.
    """

    def __init__(self, console: Console, first: str) -> None:
        columns = (
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeRemainingColumn(),
        )
        self._console, self._stage, self._total = console, first, 0
        self._began = self._latest = time.monotonic(), 0  # when, and how much was done
        self._bars = bars.Progress(
            *columns, console=console, redirect_stdout=False, refresh_per_second=2, transient=True
        )
        self._bar = self._bars.add_task(first, total=None)
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._keep_talking, daemon=True)
        self._thread.start()

    def __call__(self, stage: str, done: int, total: int) -> None:
        """A total of 0 is not known."""
        with self._lock:
            self._latest, self._total = (time.monotonic(), done), total
            if stage != self._stage:
                self._stage, self._began = stage, self._latest
                self._bars.reset(self._bar, description=literal(stage).plain, total=total or None)
                if self._console.is_terminal:
                    self._bars.start()
                else:
                    self._console.print(literal(f"{stage} ..."))
            self._bars.update(self._bar, completed=done)

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        if self._bars.live.is_started:
            self._bars.stop()

    def _keep_talking(self) -> None:
        while not self._closed.wait(_SECONDS_BETWEEN_LINES):
            with self._lock:
                if self._stage and self._console.is_terminal:
                    self._bars.start()
                elif self._stage and time.monotonic() - self._began[0] > _SECONDS_BETWEEN_LINES / 2:
                    self._console.print(literal(self._line()))

    def _line(self) -> str:
        (began, first), (latest, done), total = self._began, self._latest, self._total
        count = f"{done:,} of {total:,}, " if total > 1 else f"{done:,}, " * (done > total)
        if first < done < total:
            seconds, tail = (latest - began) * (total - done) / (done - first), "left"
        else:
            seconds, tail = time.monotonic() - began, "so far"
        return f"{self._stage}: {count}{round(seconds) // 60}:{round(seconds) % 60:02d} {tail}"


@contextlib.contextmanager
def _logged(say: Callable[[str], None]) -> Iterator[None]:
    """Passes on what the library logs, such as which task and columns it chose."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(record.getMessage())

    logger, handler = logging.getLogger("arpo"), Handler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextlib.contextmanager
def session(on_interrupt: str = "", doing: str = "") -> Iterator[Callable[[str, int, int], None]]:
    """Gives a progress callback, prints each notice once, and ends a mistake with status 2.

    `doing` names the work before the first stage, and shows only if that is slow. Print results
    after the session: on a terminal they would land in its bar.
    """
    console, said = Console(file=sys.stderr, soft_wrap=True), set[str]()

    def say(kind: str, style: str, message: object) -> None:
        console.print(Text(f"{kind}: ", style) + literal(message))

    def show(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        # A library's deprecations are addressed to the code that calls it, and not to our user.
        if str(message) not in said and not issubclass(category, FutureWarning):
            said.add(str(message))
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
        say("stopped", "yellow", on_interrupt or "Interrupted.")
        raise typer.Exit(130) from None
