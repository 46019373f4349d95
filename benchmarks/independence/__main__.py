"""Independence tests and conditional MI: `python -m benchmarks.independence TABLE ...`.

KCI needs `pip install --no-deps causal-learn`.
"""

import argparse
import itertools
from functools import partial
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from benchmarks.independence import accuracy, timing

TIMED = {"speed": timing.speed, "large": timing.large}
STORED = {
    "level": partial(accuracy.rejections, dependent=False),
    "power": partial(accuracy.rejections, dependent=True),
    "large_level": accuracy.large_level,
    "mi": accuracy.conditional_mi,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=[*TIMED, *STORED])
    parser.add_argument("--file", type=Path, help="Keeps the results, apart from times.")
    args = parser.parse_args()
    if args.file is None and set(args.tables) & set(STORED):
        parser.error(f"These need --file: {', '.join(STORED)}.")
    torch.set_num_threads(1)
    threadpool_limits(1)
    for name in args.tables:
        rows = TIMED[name]() if name in TIMED else STORED[name](args.file)
        header = next(rows)
        for row in itertools.chain([header, ["---"] * len(header)], rows):
            print("|", " | ".join(map(str, row)), "|", flush=True)
        print()


if __name__ == "__main__":
    main()
