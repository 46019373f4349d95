import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import methods
from benchmarks.methods import rows, run, tables
from benchmarks.suite.tables import stored


def main():
    parser = argparse.ArgumentParser(
        description=methods.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--figures", type=Path, default=tables.FIGURES)
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    args = parser.parse_args()

    os.environ |= {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    with ProcessPoolExecutor(args.workers, multiprocessing.get_context("spawn")) as pool:
        pool.submit(run.try_rates, args.figures).result()
        jobs = []
        for seed in rows.SEEDS:
            for setting in rows.SETTINGS:
                jobs.append(pool.submit(run.run_methods, setting, seed, args.figures))
            jobs.append(pool.submit(run.run_ablations, seed, args.figures))
        for job in jobs:
            job.result()
    if args.figures == tables.FIGURES:
        tables.PAGE.write_text(tables.page(stored(args.figures)))


if __name__ == "__main__":
    main()
