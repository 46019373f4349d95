"""Accuracy, speed and property tests of every registered estimator and penalty.

pip install "arpo[benchmarks]"
pytest --pyargs arpo.benchmarks [-k NAME] [-p MODULE_THAT_REGISTERS_YOURS]
"""
