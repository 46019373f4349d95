"""Frozen backbones, and what is tuned on them."""

from arpo.models._tunings import Tuning, tunings

__all__ = ["Tuning", "tunings"]
