"""What the benchmarks of transfer and of each task share."""

import argparse
import json
import time
import warnings
from pathlib import Path

from arpo.evaluation import Predictor

# Each script scores clean rows itself.
NO_EXTRAS = {"evaluation": {"suite_rows": 0, "probes": False, "rows": 16, "baseline": False}}


def arguments(description, names):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="Results that it holds are reused.")
    parser.add_argument("names", nargs="*", help=f"Any of: {', '.join(names)}.")
    parser.add_argument("--scale", type=float, default=1.0, help="Multiplies every run's steps.")
    parser.add_argument("--rows", type=int, default=400, help="The most that any score rests on.")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    unknown = set(args.names) - set(names)
    if unknown:
        parser.error(f"Unknown: {', '.join(unknown)}.")
    if not args.names:
        args.names = list(names)
    args.folder /= f"seed {args.seed}, scale {args.scale:g}, {args.rows} rows"
    warnings.simplefilter("ignore")
    return args


def stored(path, measure):
    """What `measure` returns, with its processor time. It runs only if `path` does not hold it."""
    if not path.exists():
        start = time.process_time()
        result = measure() | {"seconds": time.process_time() - start}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result))
    return json.loads(path.read_text())


def untuned(model):
    """The pretrained model, with nothing added but a random head where the task needs one."""
    changes = {"tuning": "none", "tuning_options": {}, "closed_form_head": False}
    return Predictor.of(model.untrained(**changes), "main")


def print_row(*cells, header=False):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    if header:
        print("|", " | ".join(["---"] * len(cells)), "|")
