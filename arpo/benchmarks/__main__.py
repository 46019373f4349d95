"""Runs the benchmarks under pytest, after importing the modules that register components."""

import argparse
import sys

import pytest

from arpo._importing import IMPORT_HELP, import_components
from arpo.errors import ConfigError


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m arpo.benchmarks",
        description="Benchmark and test every registered estimator and penalty.",
        epilog="Other options go to pytest, such as -k NAME and --benchmark-json FILE.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--import", dest="modules", action="append", default=[], metavar="MODULE", help=IMPORT_HELP
    )
    arguments, for_pytest = parser.parse_known_args()
    try:
        for module in arguments.modules:
            import_components(module)
    except ConfigError as error:
        parser.error(str(error))
    return pytest.main(["--pyargs", "arpo.benchmarks", *for_pytest])


if __name__ == "__main__":
    sys.exit(main())
