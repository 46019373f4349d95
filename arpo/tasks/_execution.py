"""Runs a generated program in a child process, with limits on its time and memory.

This guards against accidents. It is no security sandbox: the program has the user's rights.
"""

import contextlib
import math
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from arpo.errors import ConfigError

# A program that calls exit(0) has not passed, so only the last line marks success.
_RUNNER = """
import resource, sys
seconds, size, mark = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
for name, limit in (("CPU", seconds), ("AS", size), ("FSIZE", size), ("CORE", 0)):
    resource.setrlimit(getattr(resource, "RLIMIT_" + name), (limit, limit))
exec(compile(sys.stdin.buffer.read(), "program", "exec"), {"__name__": "program"})
open(mark, "w").close()
"""


def passes(program: str, seconds: float, megabytes: int) -> bool:
    """Returns whether the program runs to its end within the limits."""
    if sys.platform != "linux":
        raise ConfigError("Generated code is run only on Linux, where its memory can be limited.")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        mark = Path(folder, "passed")
        cpu_seconds = str(math.ceil(seconds))
        memory_bytes = str(megabytes * 2**20)
        with subprocess.Popen(
            [sys.executable, "-I", "-c", _RUNNER, cpu_seconds, memory_bytes, mark],
            cwd=folder,
            env={"OMP_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as child:
            try:
                child.communicate(program.encode(errors="replace"), timeout=seconds)
            except subprocess.TimeoutExpired:
                return False
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)  # and whatever it started
        return mark.exists()
