import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
DEMO = ROOT / "arpo" / "data" / "demo"
TOY_SEARCH = {"search.trials": 5, "search.initial": 4, "search.finalists": 2}
EVERY_TERM = {
    "loss.invariant": 0.1,
    "loss.specific": 0.1,
    "loss.pair": 0.05,
    "loss.orthogonality": 0.02,
    "loss.contrastive": 0.02,
    "loss.conditional": 0.02,
}
# The trainer alone, with no stage before it or after it.
FROM_SCRATCH = {
    "head.closed_form": False,
    "head.calibrate": False,
    "train.keep_best": False,
    "model.respell": False,
    "data.validation": 0.15,
    "evaluation.baseline": False,
    "evaluation.suite": "text-v1",
    "evaluation.suite_rows": None,
}
# For a test that reads only clean scores. Attacks and charts are half of a short fit's time.
CLEAN_SCORES = {
    "evaluation.suite_rows": 0,
    "evaluation.probes": False,
    "evaluation.baseline": False,
}
# What the benchmarks of speed, of each task and of the search train with.
ON_MINILM = FROM_SCRATCH | {"model.name": "sentence-transformers/all-MiniLM-L6-v2"}
EVERY_PART = EVERY_TERM | {"strategy.operators.fgsm": 0.05, "strategy.reach": None}


def built(settings):
    """The trainer and any search that a config stands for, with the first stages run."""
    import arpo
    from arpo.types import no_progress

    trainer, search = arpo.compose(settings)._pipeline.build(None, no_progress)
    trainer.prepare()
    return trainer, search


def trainer_of(settings):
    return built(settings)[0]


def runner_of(settings):
    from arpo.experiments._trials import TrialRunner

    trainer, search = built(settings)
    return TrialRunner(trainer, search._operators, search._forks)


def tune(trainer):
    """Takes the steps alone, and returns what a trial's file would hold."""
    from arpo.runs import Checkpoint

    return trainer.tune("", Checkpoint(None, "")).record


def python(code, **environment):
    """Runs the code in a fresh interpreter, and returns what it printed."""
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env={**os.environ, **environment},
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def megabytes(field):
    """This process's "VmRSS" (now) or "VmHWM" (its peak), on Linux."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) // 1024
