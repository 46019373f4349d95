"""CIDEr-D (Vedantam et al., 2015), which the COCO caption benchmark reports as CIDEr."""

import math
import re
import statistics
from collections import Counter
from collections.abc import Sequence

NGram = tuple[str, ...]
NGramCounts = Counter[NGram]

_ORDERS = (1, 2, 3, 4)
_LENGTH_SIGMA = 6.0
# Words are split much as in the Penn Treebank, without the punctuation: "dog's" is "dog" and "'s".
_WORD = re.compile(r"\w+?(?=n't\b)|n't\b|(?<=\w)'(?:s|re|ve|ll|d|m)\b|\w+(?:[-/]\w+|[.,:]\d+)*")


def words(caption: str) -> list[str]:
    return _WORD.findall(caption.lower())


def cider(captions: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """Returns the mean CIDEr-D over the images, from 0 to 10.

    Args:
        captions: One caption for each image.
        references: The reference captions of each image. They also give the document frequencies.
    """
    reference_counts = [[_count_ngrams(text) for text in texts] for texts in references]
    document_frequency: NGramCounts = Counter()
    for image_references in reference_counts:
        document_frequency.update(set().union(*image_references))

    def tf_idf(counts: NGramCounts, order: int) -> dict[NGram, float]:
        return {
            ngram: count * math.log(len(references) / max(1, document_frequency[ngram]))
            for ngram, count in counts.items()
            if len(ngram) == order
        }

    image_scores = []
    for caption, image_references in zip(captions, reference_counts, strict=True):
        candidate = _count_ngrams(caption)
        similarities = []
        for reference in image_references:
            length_gap = _length(candidate) - _length(reference)
            length_penalty = math.exp(-(length_gap**2) / (2 * _LENGTH_SIGMA**2))
            for order in _ORDERS:
                cosine = _clipped_cosine(tf_idf(candidate, order), tf_idf(reference, order))
                similarities.append(cosine * length_penalty)
        image_scores.append(statistics.fmean(similarities))
    return 10 * statistics.fmean(image_scores)


def _clipped_cosine(candidate: dict[NGram, float], reference: dict[NGram, float]) -> float:
    """Returns a cosine whose weights are capped by the reference's, so repeats earn nothing."""
    product = sum(
        min(weight, reference[ngram]) * reference[ngram]
        for ngram, weight in candidate.items()
        if ngram in reference
    )
    norms = math.hypot(*candidate.values()) * math.hypot(*reference.values())
    return product / norms if norms else 0.0


def _count_ngrams(caption: str) -> NGramCounts:
    tokens = words(caption)
    counts: NGramCounts = Counter()
    for order in _ORDERS:
        for start in range(len(tokens) - order + 1):
            counts[tuple(tokens[start : start + order])] += 1
    return counts


def _length(counts: NGramCounts) -> int:
    """Returns a caption's length in bigrams, which is how the reference implementation counts."""
    return sum(count for ngram, count in counts.items() if len(ngram) == 2)
