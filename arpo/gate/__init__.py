"""Policies that say when adversarial training is on."""

from arpo.gate._base import Gate, GateDecision, GateEvent, policies
from arpo.gate._dynamic import DynamicGate
from arpo.gate._progress import PlateauGate, ThresholdGate
from arpo.gate._scheduled import AlwaysGate, NeverGate, RampGate, WarmupGate

__all__ = [
    "AlwaysGate",
    "DynamicGate",
    "Gate",
    "GateDecision",
    "GateEvent",
    "NeverGate",
    "PlateauGate",
    "RampGate",
    "ThresholdGate",
    "WarmupGate",
    "policies",
]
