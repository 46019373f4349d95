import argparse
from pathlib import Path

import torch

from benchmarks import distill
from benchmarks._results import Results, parse_arguments
from benchmarks.distill import tables
from benchmarks.distill.study import Study


def main():
    parser = argparse.ArgumentParser(description=distill.__doc__)
    parser.add_argument("cifar100", type=Path)
    parser.add_argument("cifar10", type=Path)
    parser.add_argument("--weights", type=Path, default=Path("runs"), help="Keeps the models.")
    args = parse_arguments(parser, tables.FIGURES)
    torch.set_num_threads(1)
    results = Results(args.results)
    weights_folder = args.weights / f"distill {args.results.stem}, scale {args.scale:g}"
    Study(args.cifar100, args.cifar10, results, weights_folder, args.scale).run()
    if args.results == tables.FIGURES:
        tables.PAGE.write_text(tables.page(results))


if __name__ == "__main__":
    main()
