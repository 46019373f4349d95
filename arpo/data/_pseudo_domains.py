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
    try:
        counts = TfidfVectorizer(sublinear_tf=True, min_df=2, max_features=20_000).fit_transform(
            texts
        )
        topics = TruncatedSVD(min(_TOPICS, counts.shape[1] - 1), random_state=seed).fit_transform(
            counts
        )
        labels, sizes = np.unique(
            [row.label or "" for row in examples], return_inverse=True, return_counts=True
        )[1:]
        for label in np.flatnonzero(sizes >= 5 * count):
            topics[labels == label] -= topics[labels == label].mean(0)
        clusters = KMeans(count, n_init=4, random_state=seed).fit_predict(normalize(topics))
    except ValueError as error:
        raise DataError(f"data.pseudo_domains: the source has too little text: {error}") from error
    return [
        replace(row, domain=f"cluster {cluster}")
        for row, cluster in zip(examples, clusters, strict=True)
    ]
