"""Each method maps (x, y, z) to a p-value for the independence of x and y given z."""

import numpy as np
from scipy import stats

from arpo.estimators import HSIC


def hsic(x, y, z, seed=0):
    return HSIC().test(x, y, given=z, seed=seed).pvalue


def kci(x, y, z, seed=0):
    """causal-learn's KCI with its defaults, which draw no random numbers."""
    from causallearn.utils.KCI.KCI import KCI_CInd

    return float(KCI_CInd().compute_pvalue(x, y, z)[0])


def partial_correlation(x, y, z, seed=0):
    """Fisher's z test, on the residuals of a linear regression."""
    design = np.hstack([np.ones_like(x), z])
    both = np.hstack([x, y])
    residuals = both - design @ np.linalg.lstsq(design, both, rcond=None)[0]
    correlation = np.corrcoef(residuals.T)[0, 1]
    score = np.arctanh(correlation) * (len(x) - z.shape[1] - 3) ** 0.5
    return float(2 * stats.norm.sf(abs(score)))


METHODS = {"arpo": hsic, "KCI": kci, "Partial correlation": partial_correlation}
