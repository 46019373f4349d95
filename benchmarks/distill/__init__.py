"""Distils a robust ResNet-18 into a small network, on CIFAR-100 with 20 classes held out.

    python -m benchmarks.distill CIFAR100 CIFAR10     # each has class folders in train/ and test/

Each result is saved as it comes, and a second start resumes. It ends by rewriting the tables of
docs/distill.md.
"""
