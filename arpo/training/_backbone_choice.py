"""The backbone that suits the rows, where the user names none."""

from collections.abc import Collection
from typing import NamedTuple

from arpo.data import Corpus
from arpo.evaluation import fixed_sample
from arpo.spelling import foreign_share

ENGLISH_BACKBONE = "intfloat/e5-small-v2"
MULTILINGUAL_BACKBONE = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
INFERENCE_BACKBONE = "cross-encoder/nli-MiniLM2-L6-H768"
# A few thousand questions do not teach a small encoder to read.
READING_BACKBONE = "distilbert/distilbert-base-cased-distilled-squad"

_ROWS_READ = 200  # of each kind
_MOST_FOREIGN = 0.25


class Choice(NamedTuple):
    name: str
    reason: str


def suited_backbone(corpora: Collection[Corpus]) -> Choice:
    """Chooses by the training rows and the unlabelled ones. A target is never looked at."""
    if all(corpus.layout == "extractive_qa" for corpus in corpora):
        return Choice(READING_BACKBONE, "which was trained to find answers in a passage")
    foreign = 0.0
    for corpus in corpora:
        for rows in (corpus.train, corpus.unlabelled):
            if rows:
                texts = [row.text for row in fixed_sample(rows, _ROWS_READ)]
                foreign = max(foreign, foreign_share(texts))
    if foreign > _MOST_FOREIGN:
        return Choice(MULTILINGUAL_BACKBONE, f"as {foreign:.0%} of the rows are not in English")
    if all(corpus.is_read_whole and corpus.reader.pairs for corpus in corpora):
        return Choice(INFERENCE_BACKBONE, "an inference model, as the rows are pairs of texts")
    return Choice(ENGLISH_BACKBONE, "a small embedding model, as the rows are in English")
