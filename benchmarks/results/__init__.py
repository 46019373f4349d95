"""The experiments behind docs/results.md.

    python -m benchmarks.results run FOLDER [STUDY ...]
    python -m benchmarks.results tables

`run` adds each finished row to figures.json, and skips those that it holds already.
"""
