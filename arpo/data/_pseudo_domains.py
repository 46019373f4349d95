"""Makes domains out of a source that has only one."""

from collections.abc import Sequence
from dataclasses import replace

from arpo.errors import DataError
from arpo.types import Example

_TOPICS = 32


def clustered(examples: Sequence[Example], count: int, seed: int) -> list[Example]:
    """Gives each row the domain of its k-means cluster, by the words that it uses.

    Each label's mean is taken out first, so that the clusters are topics and not the labels.
    """
    import numpy as np
    from sklearn.cluster import KMeans
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.preprocessing import normalize

    texts = [f"{row.text} {row.pair or ''}" for row in examples]
    labels = [row.label or "" for row in examples]
    _, classes, class_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    try:
        vectoriser = TfidfVectorizer(sublinear_tf=True, min_df=2, max_features=20_000)
        word_weights = vectoriser.fit_transform(texts)
        svd = TruncatedSVD(min(_TOPICS, word_weights.shape[1] - 1), random_state=seed)
        topics = svd.fit_transform(word_weights)
        for index in np.flatnonzero(class_sizes >= 5 * count):
            topics[classes == index] -= topics[classes == index].mean(0)
        clusters = KMeans(count, n_init=4, random_state=seed).fit_predict(normalize(topics))
    except ValueError as error:
        raise DataError(f"data.pseudo_domains: the source has too little text: {error}") from error
    return [
        replace(row, domain=f"cluster {cluster}")
        for row, cluster in zip(examples, clusters, strict=True)
    ]
