"""Saves a training in progress: now and then, and on Ctrl-C."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from arpo.errors import RunError, RunWarning, notify
from arpo.runs._folder import RunFolder

CHECKPOINT = "checkpoint.safetensors"


class Checkpoint:
    """The file that holds a training's state.

    Args:
        folder: Where it is kept. With None, nothing is saved.
        key: Names the training, so that another does not resume from its state.
        seconds: Between two saves.
    """

    def __init__(
        self, folder: RunFolder | None, key: str, seconds: float = 30.0, name: str = CHECKPOINT
    ) -> None:
        self._folder = folder
        self._key = key
        self._seconds = seconds
        self._name = name

    def restore(self) -> dict[str, Any] | None:
        if not (self._folder and self._folder.has(self._name)):
            return None
        try:
            saved = self._folder.read_state(self._name)
        except RunError as error:
            notify(f"{error} That training starts again, and ends as it would have.", RunWarning)
            return None
        return saved.get(self._key)

    @contextlib.contextmanager
    def keeping(self, state: Callable[[], dict[str, Any]]) -> Iterator[Callable[[], None]]:
        """Gives a function to call between steps, where the state is whole."""
        last = time.monotonic()

        def tick() -> None:
            nonlocal last
            due = interrupted.is_set() or time.monotonic() - last >= self._seconds
            if due and self._folder:
                self._folder.write_state(self._name, {self._key: state()})
                last = time.monotonic()
            if interrupted.is_set():
                raise KeyboardInterrupt

        with _deferred_interrupt() as interrupted:
            yield tick
            if interrupted.is_set():
                tick()

    def clear(self) -> None:
        if self._folder:
            self._folder.remove(self._name)


@contextlib.contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C only sets the event. A second one interrupts as usual."""
    event = threading.Event()
    is_unhandled = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not is_unhandled or threading.current_thread() is not threading.main_thread():
        yield event
        return

    def defer(*_: object) -> None:
        event.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, defer)
    try:
        yield event
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
