"""Scores any text classifier, clean and under attack."""

from arpo.auditing._audit import audit

__all__ = ["audit"]
