"""Scores for a trained model: clean, under attack, and by probes."""

from arpo.evaluation._probes import probe
from arpo.evaluation._textattack import textattack_victim

__all__ = ["probe", "textattack_victim"]
