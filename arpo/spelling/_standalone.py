"""Writes a respeller as files that need nothing of arpo."""

import json
import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from arpo.spelling._lexicon import Lexicon
from arpo.spelling._sources import CREDIT

# These become one module, so they import only each other, RapidFuzz and the standard library, and
# no two may define the same name.
_MODULES = ("_lexicon", "_negation", "_slips", "_spans", "_words", "_language", "_rules")
_IMPORT_OF_ARPO = re.compile(r"^from arpo\.\S+ import (?:\([^)]*\)|.*)\n", re.MULTILINE)
_HEADER = '''"""`respell(text)` respells as the run did. It needs Python 3.11 and RapidFuzz.

Keep words.json and lexicon.json.gz beside this file. Of the latter:

{credit}
"""
'''
_LOADER = """
import pathlib

_HERE = pathlib.Path(__file__).parent
respell = Rules(
    json.loads((_HERE / "words.json").read_text("utf-8")),
    {glossary!a},
    read_lexicon((_HERE / "lexicon.json.gz").read_bytes()),
).respell
"""


def write_standalone(
    folder: Path, frequencies: Mapping[str, int], glossary: Sequence[str], lexicon: Lexicon
) -> None:
    """Writes respell.py, which is the source of `_MODULES` joined, and its two word lists."""
    parts = [_HEADER.format(credit=textwrap.fill(CREDIT, 100, break_on_hyphens=False))]
    for module in _MODULES:
        source = Path(__file__).with_name(f"{module}.py").read_text("utf-8")
        parts.append(_IMPORT_OF_ARPO.sub("", source))
    parts.append(_LOADER.format(glossary=list(glossary)))
    (folder / "words.json").write_text(json.dumps(frequencies), "utf-8")
    (folder / "lexicon.json.gz").write_bytes(lexicon.compressed)
    (folder / "respell.py").write_text("\n\n".join(parts), "utf-8")
