"""The sets of attacks behind `robust_accuracy`, grouped by the level of text that they edit.

Scores are comparable only within a suite, so any change to what an attack does, or to how it draws
random numbers, needs a new suite.
"""

from arpo.evaluation._character_attacks import ATTACKS as CHARACTER_ATTACKS
from arpo.evaluation._edits import Attack
from arpo.evaluation._word_attacks import ATTACKS as WORD_ATTACKS

SUITES: dict[str, dict[str, dict[str, Attack]]] = {
    "text-v1": {"character": CHARACTER_ATTACKS},
    "text-v2": {"character": CHARACTER_ATTACKS, "word": WORD_ATTACKS},
}
LATEST = "text-v2"
