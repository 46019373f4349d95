"""Negates a row of plain English statements, or takes its negation away.

There is no parser, so the rules take few rows. A row is edited only if every one of its clauses
can be, since a row that is half negated need not change its label. The word lists are
model-written.
"""

import re
from dataclasses import replace

from arpo.types import Example

_MOST_CHARACTERS = 300
_BETWEEN_CLAUSES = re.compile(r"([.!;:,]+\s+(?:and |but )?| and | but |[.!]+\s*\Z)", re.IGNORECASE)
# A question, a subordinate clause, a comparison, a quantifier or a modal verb would blur what
# "not" applies to.
_TOO_COMPLEX = re.compile(
    r"""[?"()]|\s-|--|\.\.|\b(?:
        if|when|because|since|while|until|unless|although|though|after|before|as|than|so|or
        |which|who|what|whats|how|why|where|(?<=\s)that|(?<=\s)i\s(?!\w+ly\b)|think|thought|said
        |no|never|none|nothing|nobody|neither|nor|hardly|barely|without|either|any\w*|some\w*
        |every\w*|all|ever|even|only|still|yet|enough|too
        |can|could|cannot|couldn|couldnt|cant|must|should|may|might
    )\b""",
    re.IGNORECASE | re.VERBOSE,
)
_EMPHASIS = (
    r"(?:(?:really|very|pretty|quite|just|simply|truly|totally|absolutely|extremely|incredibly"
    r"|completely|definitely|certainly|highly|super|also|always)\s)*"
)
_AUXILIARY = r"is|are|was|were|am|will|would|do|does|did|has|have|had"
_NEGATED = re.compile(
    rf"\b(?:(?P<verb>{_AUXILIARY})(?:\snot|n['\u2019]?t)|(?P<wont>won['\u2019]t)"
    r"|(?P<short>\w+['\u2019](?:s|m|re))\snot)\b",
    re.IGNORECASE,
)
_STARTS_WITH_NOT = re.compile(r"not\s(?=\w)(?!\w+ing\s)", re.IGNORECASE)
_ANY_NEGATION = re.compile(r"\bnot\b|n['\u2019]t\b", re.IGNORECASE)
# A subject, and then a verb that "not" can follow.
_WITH_AUXILIARY = re.compile(
    r"(?P<start>(?:[\w'\u2019-]+\s){1,6}?(?:is|are|was|were|am|will|would|(?:has|have)(?=\sbeen))"
    rf"|(?:it|that|he|she|i|we|you|they)['\u2019](?:s|m|re))\s{_EMPHASIS}(?=\w)",
    re.IGNORECASE,
)
_SECOND_VERB = re.compile(r"\b(?:is|are|was|were|am|will|would)\b", re.IGNORECASE)
# Common verbs, which are negated with "do". Each line has the plain form, the third person and the
# past.
_VERBS = (
    ("love", "loves", "loved"),
    ("like", "likes", "liked"),
    ("enjoy", "enjoys", "enjoyed"),
    ("hate", "hates", "hated"),
    ("recommend", "recommends", "recommended"),
    ("regret", "regrets", "regretted"),
    ("want", "wants", "wanted"),
    ("need", "needs", "needed"),
    ("work", "works", "worked"),
    ("look", "looks", "looked"),
    ("feel", "feels", "felt"),
    ("seem", "seems", "seemed"),
    ("taste", "tastes", "tasted"),
)
_DO = ("do", "does", "did")
_NEGATED_VERBS = {
    form: f"{do} not {forms[0]}" for forms in _VERBS for form, do in zip(forms, _DO, strict=True)
}
_WITH_MAIN_VERB = re.compile(
    r"(?P<subject>(?:i|we|you|they|it|he|she|this|(?:the|this|my|our)\s\w+(?=\s\w+(?:s|ed)\s))\s"
    rf"|(?=(?:love|loved|works|worked)\s(?!for\b))){_EMPHASIS}"
    rf"(?P<verb>(?a:{'|'.join(_NEGATED_VERBS)}))\b",
    re.IGNORECASE,
)
# The second of two adjectives, as in "slim and light".
_LONE_WORD = re.compile(rf"{_EMPHASIS}[\w-]+", re.IGNORECASE)


def negated(row: Example) -> Example | None:
    """Returns the row with the opposite claim, or None. Of a pair, it edits the second text."""
    if row.protected:
        return None
    text = _negated_text(row.pair if row.pair else row.text)
    if text is None:
        return None
    return replace(row, pair=text) if row.pair else replace(row, text=text)


def _negated_text(text: str) -> str | None:
    if len(text) > _MOST_CHARACTERS:
        return None
    parts = _BETWEEN_CLAUSES.split(text)  # every second part is what joins two clauses
    was_negated = bool(_ANY_NEGATION.search(text))
    for index in range(0, len(parts), 2):
        clause = parts[index]
        if not clause:
            continue
        if _TOO_COMPLEX.search(clause):
            return None
        follows_and = index > 0 and parts[index - 1] == " and "
        if follows_and and not was_negated and _LONE_WORD.fullmatch(clause):
            parts[index - 1] = " or "
            continue
        opposite = _opposite(clause)
        if opposite is None:
            return None
        parts[index] = _in_case_of(clause, opposite)
    edited = "".join(parts)
    return None if edited == text else edited


def _opposite(clause: str) -> str | None:
    if _NEGATED.search(clause) or _ANY_NEGATION.search(clause):
        return _without_negation(clause)
    return _with_negation(clause)


def _without_negation(clause: str) -> str | None:
    def plain_verb(match: re.Match[str]) -> str:
        if match["wont"]:
            return "will"
        return match["verb"] if match["verb"] else match["short"]

    if _STARTS_WITH_NOT.match(clause):
        plain = _STARTS_WITH_NOT.sub("", clause, count=1)
    else:
        plain = _NEGATED.sub(plain_verb, clause, count=1)
    return None if _ANY_NEGATION.search(plain) else plain


def _with_negation(clause: str) -> str | None:
    """Adds "not". Any emphasis goes, since "not absolutely awful" is no opposite."""
    match = _WITH_AUXILIARY.match(clause)
    if match:
        start = f"{match['start']} not "
    else:
        match = _WITH_MAIN_VERB.match(clause)
        if not match:
            return None
        start = match["subject"] + _NEGATED_VERBS[match["verb"].lower()]
    rest = clause[match.end() :]
    return None if _SECOND_VERB.search(rest) else start + rest


def _in_case_of(old: str, new: str) -> str:
    if old.isupper():
        return new.upper()
    return new[0].upper() + new[1:] if old[0].isupper() else new
