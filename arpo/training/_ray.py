"""Runs trials side by side on a Ray cluster."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from arpo.errors import ArpoError, MissingDependencyError, TrainingError
from arpo.runs._state import dumps, loads
from arpo.training._runner import Outcome, Request, Results, Runner


class _Worker:
    """Loads the backbone once, at its first trial, and keeps a trunk of its own."""

    def __init__(self, build_runner: Callable[[], Runner]) -> None:
        self._build_runner = build_runner
        self._runner: Runner | None = None

    def run(self, request: Request) -> bytes:
        self._runner = self._runner or self._build_runner()
        return dumps(tuple(self._runner.run(request)))


def require_ray() -> Any:
    try:
        import ray
    except ImportError:
        raise MissingDependencyError(
            'search.workers needs Ray. Install the extra, as in: pip install ".[ray]"'
        ) from None
    return ray


@contextlib.contextmanager
def ray_workers(
    build_runner: Callable[[], Runner], count: int
) -> Iterator[Callable[[Iterable[Request]], Results]]:
    """Joins the cluster that RAY_ADDRESS or `ray.init` has named, or else starts one here."""
    ray = require_ray()
    started = not ray.is_initialized()
    if started:
        ray.init(logging_level=logging.ERROR, log_to_driver=False, include_dashboard=False)
    resources = ray.cluster_resources()
    cpus, gpus = (int(resources.get(kind, 0)) for kind in ("CPU", "GPU"))
    count = min(count, gpus or cpus or count)  # a worker that cannot be placed would never start
    worker_class = ray.remote(_Worker).options(
        num_cpus=max(1, cpus // count), num_gpus=min(1, gpus)
    )
    idle = [worker_class.remote(build_runner) for _ in range(count)]
    busy: dict[Any, tuple[Any, Request]] = {}

    def run_all(requests: Iterable[Request]) -> Results:
        waiting = iter(requests)
        while True:
            while idle and (request := next(waiting, None)):
                worker = idle.pop()
                busy[worker.run.remote(request)] = worker, request
            if not busy:
                return
            (ready,), _ = ray.wait(list(busy))
            worker, request = busy.pop(ready)
            result: Outcome | Exception
            try:
                result = Outcome(*loads(ray.get(ready)))
            except ray.exceptions.RayTaskError as error:
                if not isinstance(error.cause, TrainingError):
                    raise (error.cause if isinstance(error.cause, ArpoError) else error) from None
                result = error.cause
            except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError):
                result, worker = (
                    TrainingError("Its worker died."),
                    worker_class.remote(build_runner),
                )
            idle.append(worker)
            yield request, result

    try:
        yield run_all
    finally:
        for worker in [*idle, *(worker for worker, _ in busy.values())]:
            ray.kill(worker)
        if started:
            ray.shutdown()
