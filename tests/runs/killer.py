"""Runs `arpo fit` and kills it at random moments, until one start gets to the end.

Each start is a fork of this process, so the imports are paid for once. Prints the number of kills.
"""

import contextlib
import os
import random
import signal
import sys
import time

from arpo.cli._app import app


def start(arguments):
    child = os.fork()
    if child:
        return child
    try:
        app(arguments)
    except SystemExit as end:
        os._exit(end.code or 0)
    finally:
        os._exit(1)


def main(undisturbed, disturbed, *arguments):
    with contextlib.suppress(SystemExit):
        app(["fit", *arguments, "--out", f"{undisturbed}-imports", "train.steps=2"])
    began = time.monotonic()
    assert os.waitpid(start(["fit", *arguments, "--out", undisturbed]), 0)[1] == 0
    whole = time.monotonic() - began
    rng = random.Random(0)
    for kills in range(100):
        child = start(["fit", *arguments, "--out", disturbed])
        time.sleep(whole * rng.uniform(0.02, 0.25 + 0.03 * kills))
        os.kill(child, signal.SIGKILL)
        status = os.waitpid(child, 0)[1]
        if not os.WIFSIGNALED(status):
            assert status == 0
            print(kills)
            return


if __name__ == "__main__":
    main(*sys.argv[1:])
