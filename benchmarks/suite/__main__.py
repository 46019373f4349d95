import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from arpo.composer import FIT
from benchmarks import suite
from benchmarks.suite import tables
from benchmarks.suite.rows import ROWS, Row
from benchmarks.suite.run import run_setting
from benchmarks.suite.settings import SUITE


def main():
    parser = argparse.ArgumentParser(
        description=suite.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--row", action="append", choices=ROWS)
    parser.add_argument("--setting", action="append")
    parser.add_argument("--seed", action="append", type=int)
    parser.add_argument("--try", dest="keys", help="Keys of arpo fit, as a row of their own.")
    parser.add_argument("--figures", type=Path, default=tables.FIGURES)
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    args = parser.parse_args()

    rows = {name: ROWS[name] for name in args.row or ROWS}
    if args.keys:
        rows = {args.keys: Row(FIT.parse_overrides(args.keys.split()), SUITE)}
    settings = args.setting or dict.fromkeys(s for row in rows.values() for s in row.settings)
    os.environ |= {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    with ProcessPoolExecutor(args.workers, multiprocessing.get_context("spawn")) as pool:
        jobs = [pool.submit(run_setting, s, rows, args.seed, args.figures) for s in settings]
        for job in jobs:
            job.result()
    if not (args.row or args.setting or args.seed or args.keys):
        tables.PAGE.write_text(tables.page(tables.stored(args.figures)))


if __name__ == "__main__":
    main()
