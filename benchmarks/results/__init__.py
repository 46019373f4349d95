"""The experiments behind docs/results.md.

    python -m benchmarks.results FOLDER [ROW ...]

Each finished row goes into figures.json, and the page's tables are written from that file. Rows
that it holds are skipped, so remove a row, or the file, to measure again.
"""
