"""Runs each check in a separate process, and rewrites the JSON file as each one ends."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

_PYTEST = ("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider")
_FITS = ("default", "bfloat16", "paper_with_a_search", "kill_and_resume", "distillation")
# Each round's limit in seconds, and the checks that run side by side in it. Timings run alone.
ROUNDS = (
    (
        170,
        {"kernel tests": (*_PYTEST, "tests/kernels", "-k", "not (avx or portable or real_gpus)")}
        | {name: ("-m", "benchmarks.gpu.fits", name) for name in _FITS},
    ),
    (150, {"kernel benchmarks": (*_PYTEST, "benchmarks/test_kernels.py", "-k", "cuda")}),
    (140, {"training benchmarks": (*_PYTEST, "benchmarks/test_training.py", "-k", "random")}),
)
_KEPT_CHARACTERS = 20_000


def _checked(arguments, seconds):
    began = time.monotonic()
    command = [
        "timeout",
        "--signal=INT",
        "--kill-after=5",
        str(seconds),
        sys.executable,
        *arguments,
    ]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "2"}
    ended = subprocess.run(command, env=offline, capture_output=True, text=True, errors="replace")
    outcomes = {0: "passed", 5: "nothing to run", 124: "out of time", -9: "out of time"}
    return {
        "outcome": outcomes.get(ended.returncode, "failed"),
        "seconds": round(time.monotonic() - began),
        "stdout": ended.stdout[-_KEPT_CHARACTERS:],
        "stderr": ended.stderr[-_KEPT_CHARACTERS:] if ended.returncode else "",
    }


def main(file="gpu-check.json", *only):
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    print(f"torch {torch.__version__} on {device}", file=sys.stderr)
    checks = {}
    for seconds, every in ROUNDS:
        chosen = {name: command for name, command in every.items() if name in only or not only}
        with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // 2)) as pool:
            running = {name: pool.submit(_checked, chosen[name], seconds) for name in chosen}
            for name, future in running.items():
                checks[name] = future.result()
                print(f"{name}: {checks[name]['outcome']}", file=sys.stderr)
                whole = {"device": device, "torch": torch.__version__, "checks": checks}
                Path(file).write_text(json.dumps(whole, indent=1))
    return not checks or any(check["outcome"] != "passed" for check in checks.values())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
