"""Runs trials side by side on a Ray cluster."""

import contextlib
import functools
import logging
import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from arpo._patching import environment
from arpo._serialise import dumps, loads
from arpo.errors import ArpoError, MissingDependencyError, TrainingError
from arpo.experiments._trials import Request, Results, RunAll, TrialRunner
from arpo.training import Outcome

_SECONDS_TO_PLACE = 300
# Ray would keep its token in the cluster's home, where the workers do not look. It reads the token
# only once in a process, so every cluster that we start uses this one.
_TOKEN = secrets.token_hex(32)


class _Worker:
    """Loads the backbone once, at its first trial, and keeps a shared warm-up of its own."""

    def __init__(self, runner: bytes) -> None:
        self._pickled = runner  # from the process that started it, and never from a file
        self._runner: TrialRunner | None = None

    def is_placed(self) -> bool:
        return True

    def run(self, request: Request) -> bytes:
        if self._runner is None:
            self._runner = require_ray().cloudpickle.loads(self._pickled)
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
def ray_workers(runner: TrialRunner, count: int) -> Iterator[RunAll]:
    """Joins the cluster that RAY_ADDRESS or `ray.init` has named, or else starts one here."""
    ray = require_ray()
    started = not ray.is_initialized()
    stack = contextlib.ExitStack()
    if started:
        _start(ray, stack.enter_context(tempfile.TemporaryDirectory()))
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    count, cpus, gpus = placement(nodes, count)
    worker_class = ray.remote(_Worker).options(num_cpus=cpus, num_gpus=gpus)
    pickled = ray.cloudpickle.dumps(runner)
    idle = [worker_class.remote(pickled) for _ in range(count)]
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
                if not isinstance(error.cause, ArpoError):
                    raise
                if not isinstance(error.cause, TrainingError):
                    raise error.cause from None
                result = error.cause
            except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError):
                result = TrainingError("Its worker died.")
                worker = worker_class.remote(pickled)
            idle.append(worker)
            yield request, result

    try:
        asked = {worker.is_placed.remote(): worker for worker in idle}
        _, unanswered = ray.wait(list(asked), num_returns=count, timeout=_SECONDS_TO_PLACE)
        for question in unanswered:
            idle.remove(asked[question])
            ray.kill(asked[question])
        if not idle:
            raise TrainingError(
                f"Ray placed no worker in {_SECONDS_TO_PLACE} s. Each needs {cpus} CPU(s) and "
                f"{gpus} GPU(s) free on one node. Free some, or set search.workers=0."
            )
        yield run_all
    finally:
        for worker in [*idle, *(worker for worker, _ in busy.values())]:
            ray.kill(worker)
        if started:
            ray.shutdown()
        stack.close()


def placement(nodes: list[dict[str, float]], wanted: int) -> tuple[int, int, int]:
    """Returns how many workers the nodes can hold, and the CPUs and GPUs that each can have."""
    gpus = int(any(node.get("GPU", 0) >= 1 for node in nodes))

    def room(cpus: int) -> int:
        workers = 0.0
        for node in nodes:
            most = node.get("GPU", 0) if gpus else wanted
            workers += min(node.get("CPU", 0) // cpus, most)
        return int(workers)

    count = min(wanted, room(1))
    if not count:
        raise TrainingError("No node of the Ray cluster has a CPU for a worker.")
    most = int(max(node.get("CPU", 0) for node in nodes))
    return count, max(cpus for cpus in range(1, most + 1) if room(cpus) >= count), gpus


def _start(ray: Any, home: str) -> None:
    """Connects to Ray. A new cluster gets a temporary `home`, and its workers get the user's."""
    start = functools.partial(
        ray.init, logging_level=logging.ERROR, log_to_driver=False, include_dashboard=False
    )
    if os.environ.get("RAY_ADDRESS", "local") != "local":
        start()
        return
    # Without this file, it asks the clouds' metadata servers where it is.
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    users_home = str(Path.home())
    token = os.environ.get("RAY_AUTH_TOKEN", _TOKEN)
    with environment(HOME=home, RAY_USAGE_STATS_ENABLED="0", RAY_AUTH_TOKEN=token):
        start(runtime_env={"env_vars": {"HOME": users_home}})
