"""An edited text as a page shows it: with the changed words marked, and the model's answers."""

import difflib
import re
from typing import NamedTuple

from arpo.report._labels import Scores

_LONGEST_ANSWER = 200


class _Stretch(NamedTuple):
    """Some consecutive words of an attacked text."""

    text: str
    is_changed: bool


class EditedRow(NamedTuple):
    """An attacked text, and the model's answers before and after the attack."""

    original: str
    stretches: list[_Stretch]
    before: str
    after: str


def described_answer(answer: object) -> str:
    """A label, a list of labels, a number or a generated text, as a short text."""
    if isinstance(answer, float):
        text = f"{answer:.3g}"
    elif isinstance(answer, list):
        text = ", ".join(map(str, answer))
    else:
        text = str(answer)
    return text[:_LONGEST_ANSWER] if text else "none"


def edited_row(record: Scores) -> EditedRow:
    # The searches attack only rows that were right, so they store the label as the first answer.
    before = record.get("was", record.get("label"))
    return EditedRow(
        record["text"],
        _stretches(record["text"], record["attacked"]),
        before=described_answer(before),
        after=described_answer(record["predicted"]),
    )


def _stretches(text: str, attacked: str) -> list[_Stretch]:
    """The attacked text, cut where it starts or stops differing from the original."""
    words = attacked.split()
    matcher = difflib.SequenceMatcher(None, text.split(), words, autojunk=False)
    spaced_words = re.findall(r"\S+\s*", attacked)  # an attack may have put in unusual spaces
    return [
        _Stretch("".join(spaced_words[start:end]).rstrip(), is_changed=kind != "equal")
        for kind, _, _, start, end in matcher.get_opcodes()
        if start < end
    ]
