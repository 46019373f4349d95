"""python -m benchmarks.trust FOLDER [--table NAME ...] [--setting NAME ...]"""

import argparse
from pathlib import Path

from benchmarks._measuring import print_row
from benchmarks.suite.settings import SUITE
from benchmarks.trust import tables
from benchmarks.trust.fitted import fitted

TABLES = ("deciding", "novelty", "drift", "expected_accuracy", "label_next", "wrong_labels")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="The runs that it holds are reused.")
parser.add_argument("--table", nargs="*", choices=TABLES, default=TABLES)
parser.add_argument("--setting", nargs="*", choices=SUITE, default=SUITE)
args = parser.parse_args()

settings = [fitted(name, args.folder) for name in args.setting]
for table in args.table:
    print(f"\n{table}\n")
    has_header = False
    for setting in settings:
        row = getattr(tables, table)(setting)
        if row is None:
            continue
        if not has_header:
            print_row("Setting", *row, header=True)
            has_header = True
        print_row(f"`{setting.name}`", *row.values())
