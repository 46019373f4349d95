"""Everything that goes to stderr: progress, notices and errors."""

import contextlib
import logging
import re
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
    """A bar for the current stage on a terminal, and otherwise a line every few seconds."""

    def __init__(self, console: Console) -> None:
        columns = (
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeRemainingColumn(),
        )
        self._console, self._stage = console, ""
        self._began, self._said_at = (0.0, 0), 0.0
        self._bars = bars.Progress(
            *columns, console=console, redirect_stdout=False, refresh_per_second=2, transient=True
        )
        self._bar = self._bars.add_task("")

    def __call__(self, stage: str, done: int, total: int) -> None:
        """A total of 0 is not known."""
        now = time.monotonic()
        if stage != self._stage:
            self._stage, self._began, self._said_at = stage, (now, done), now
            self._bars.reset(self._bar, description=literal(stage).plain, total=total or None)
            if self._console.is_terminal:
                self._bars.start()
            else:
                self._console.print(literal(f"{stage} ..."))
        self._bars.update(self._bar, completed=done)
        if not self._console.is_terminal and now - self._said_at >= _SECONDS_BETWEEN_LINES:
            (began, first), self._said_at = self._began, now
            line = f"{stage}: {done:,}" + f" of {total:,}" * bool(total)
            if first < done < total:
                minutes, seconds = divmod(
                    round((now - began) * (total - done) / (done - first)), 60
                )
                line += f", {minutes}:{seconds:02d} left"
            self._console.print(literal(line))

    def close(self) -> None:
        if self._bars.live.is_started:
            self._bars.stop()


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
def session(on_interrupt: str = "") -> Iterator[Callable[[str, int, int], None]]:
    """Gives a progress callback, prints each notice once, and ends a mistake with status 2."""
    console, said = Console(stderr=True, soft_wrap=True), set[str]()

    def say(kind: str, style: str, message: object) -> None:
        console.print(Text(f"{kind}: ", style) + literal(message))

    def show(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        if str(message) not in said:
            said.add(str(message))
            say("note" if issubclass(category, ArpoWarning) else "warning", "yellow", message)

    try:
        with (
            warnings.catch_warnings(),
            contextlib.closing(_Progress(console)) as progress,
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
