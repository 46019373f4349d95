"""Frozen backbones, and what is tuned on them."""

from arpo.models import _adapters, _prompts  # noqa: F401 (they register tunings)
from arpo.models._tunings import Tuning, tunings

__all__ = ["Tuning", "tunings"]
