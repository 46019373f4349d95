import sys

from benchmarks.results.run import run

if __name__ == "__main__":
    command, *arguments = sys.argv[1:]
    {"run": run}[command](*arguments)
