import sys

from benchmarks.results.run import run
from benchmarks.results.tables import PAGE, page

if __name__ == "__main__":
    run(*sys.argv[1:])
    PAGE.write_text(page())
