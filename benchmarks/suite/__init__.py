"""The default against its rivals, on the settings of ../shared/data/suite.

    python -m benchmarks.suite                      measures what figures.json lacks
    python -m benchmarks.suite --row NAME --setting NAME --seed N
    python -m benchmarks.suite --try "KEY=VALUE ..." --figures FILE

Each result is saved as it comes, so the same command resumes. A process keeps a setting's states
while it runs every row and seed of it.
"""
