"""Respells unknown words, so that a model reads a mistyped text as it would the clean one."""

from arpo.spelling._respeller import Respeller

__all__ = ["Respeller"]
