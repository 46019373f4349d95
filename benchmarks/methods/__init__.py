"""Tests the ARPO paper's claims against its rivals, and rewrites the tables of docs/rivals.md.

    python -m benchmarks.methods

It measures whatever figures.json lacks, and saves each result as it comes.
"""
