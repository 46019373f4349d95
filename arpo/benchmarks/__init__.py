"""Accuracy, speed and property tests of every registered estimator and penalty.

pip install "arpo[benchmarks]"
python -m arpo.benchmarks [-k NAME] [--import MODULE] [--benchmark-json FILE]
"""
