"""The default `estimate_mi` beside single estimators, on the BMI benchmark's tasks.

python -m benchmarks.bmi FILE [ESTIMATOR ...]

Each result is added to the JSON file as it comes, and the command resumes.
"""

import json
import statistics
import sys
from pathlib import Path

from arpo.benchmarks._accuracy import timed
from arpo.estimators import estimate_mi, known_distributions

ROWS = 10_000
SEED = 11
TASKS = {name: task for name, task in known_distributions().items() if name.startswith("bmi_")}


def main(file, *names):
    file = Path(file)
    if not names:
        names = ("infonce", "ksg", "gaussian")
    errors = json.loads(file.read_text()) if file.exists() else {}
    print("| Estimator | Mean error | One column a side: mean | worst |\n" + "| --- " * 4 + "|")
    for name in ("default", *names):
        by_task = errors.setdefault(name, {})
        for task in TASKS:
            if task in by_task:
                continue
            x, y = TASKS[task].sample(ROWS, SEED)
            result, _ = timed(estimate_mi, x, y, None if name == "default" else name)
            by_task[task] = round(result.value - TASKS[task].mi, 4)
            file.write_text(json.dumps(errors, indent=1))
        narrow = [abs(error) for task, error in by_task.items() if task.endswith("_1")]
        mean = statistics.fmean(map(abs, by_task.values()))
        print(
            f"| {name} | {mean:.3f} | {statistics.fmean(narrow):.3f} | {max(narrow):.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
