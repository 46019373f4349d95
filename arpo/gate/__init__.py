"""Policies that say when adversarial training is on."""

from arpo.gate._base import Gate, GateDecision, GateEvent, policies
from arpo.gate._dynamic import DynamicGate
from arpo.gate._progress import PlateauGate as PlateauGate
from arpo.gate._progress import ThresholdGate as ThresholdGate
from arpo.gate._scheduled import AlwaysGate as AlwaysGate
from arpo.gate._scheduled import NeverGate as NeverGate
from arpo.gate._scheduled import RampGate as RampGate
from arpo.gate._scheduled import WarmupGate as WarmupGate

__all__ = ["DynamicGate", "Gate", "GateDecision", "GateEvent", "policies"]
