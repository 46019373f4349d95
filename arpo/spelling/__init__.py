"""Respells unknown words, so that a model reads a mistyped text as it would the clean one."""

from arpo.spelling._foreign import foreign_share as foreign_share
from arpo.spelling._respeller import Respeller
from arpo.spelling._respeller import checked_glossary as checked_glossary
from arpo.spelling._respeller import stored_respeller as stored_respeller
from arpo.spelling._vocabulary import FEWEST_ROWS as FEWEST_ROWS

__all__ = ["Respeller"]
