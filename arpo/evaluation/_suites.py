"""The sets of attacks behind `robust_accuracy`, each by the level of text that they edit.

Scores are comparable only within a suite, so any change to what an attack does, or to how it draws
random numbers, needs a new suite.
"""

from arpo.evaluation import _character_attacks, _word_attacks
from arpo.evaluation._edits import Attack

SUITES: dict[str, dict[str, dict[str, Attack]]] = {
    "text-v1": {"character": _character_attacks.ATTACKS},
    "text-v2": {"character": _character_attacks.ATTACKS, "word": _word_attacks.ATTACKS},
}
LATEST = "text-v2"
