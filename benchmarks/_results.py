"""The files of results, and the options that the distillation benchmarks share."""

import json
import time
from pathlib import Path


class Results(dict):
    """A JSON file with a line for each result."""

    def __init__(self, path):
        super().__init__(json.loads(path.read_text()) if path.exists() else {})
        self.path = path

    def measure(self, key, compute):
        """Returns the stored result, or computes, times and stores it."""
        if key not in self:
            start = time.process_time()
            self[key] = compute() | {"seconds": round(time.process_time() - start, 1)}
            write_results(self.path, self)
            print(key, self[key], flush=True)
        return self[key]

    def forget(self, prefix):
        """Drops the result with that key, and all the results under it."""
        for key in list(self):
            if key == prefix or key.startswith(f"{prefix}/"):
                del self[key]


def write_results(path, results):
    """Replaces the file in one step, with a line for each result."""
    lines = [f" {json.dumps(key)}: {json.dumps(result)}" for key, result in results.items()]
    partial = path.with_suffix(".partial")
    partial.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    partial.replace(path)


def parse_arguments(parser, results):
    """Adds the options that both distillation benchmarks have, and parses the command line."""
    parser.add_argument("--results", type=Path, default=results)
    parser.add_argument("--scale", type=float, default=1.0, help="Multiplies steps and images.")
    args = parser.parse_args()
    if args.scale != 1 and args.results == parser.get_default("results"):
        parser.error("--scale needs a separate --results file")
    return args
