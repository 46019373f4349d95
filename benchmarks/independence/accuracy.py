"""Levels, powers and errors. Each result is added to a JSON file as it comes, and is reused."""

import json
import warnings
from functools import partial

import numpy as np

from arpo.estimators import HSIC, estimate_mi
from benchmarks.independence.cases import CASES
from benchmarks.independence.known_mi import KNOWN
from benchmarks.independence.methods import METHODS

ROWS = 300
ALPHA = 0.05
LEVEL_SAMPLES = {"arpo": 400, "KCI": 100, "Partial correlation": 400}
POWER_SAMPLES = 200
LARGE_SAMPLES = 60
MI_ROWS = 2000
MI_SAMPLES = 3
SAVE_EVERY = 20


def measured(file, key, count, measure):
    """Returns `measure(seed)` for `count` seeds, and runs only those that the file lacks."""
    results = json.loads(file.read_text()) if file.exists() else {}
    values = results.setdefault(key, [])
    while len(values) < count:
        values.extend(map(measure, range(len(values), min(count, len(values) + SAVE_EVERY))))
        unfinished = file.with_suffix(".partial")
        unfinished.write_text(json.dumps(results))
        unfinished.replace(file)
    return np.array(values[:count])


def pvalue(case, method, rows, dependent, seed):
    rng = np.random.default_rng([list(CASES).index(case), dependent, seed])
    return METHODS[method](*CASES[case](rng, rows, dependent), seed)


def rejections(file, *, dependent):
    yield ["Power" if dependent else "Level", *METHODS]
    for case in CASES:
        rates = []
        for method in METHODS:
            count = POWER_SAMPLES if dependent else LEVEL_SAMPLES[method]
            measure = partial(pvalue, case, method, ROWS, dependent)
            pvalues = measured(file, f"{case}/{method}/{dependent}", count, measure)
            rates.append(f"{np.mean(pvalues <= ALPHA):.3f}")
        yield [case, *rates]


def unconditional_pvalue(rows, width, seed):
    """Of independent samples with heavy tails. 19 draws are the fewest that can reach 0.05."""
    x, y = np.random.default_rng(seed).standard_t(3, size=(2, rows, width)).astype("float32")
    return HSIC().test(x, y, draws=19, seed=seed).pvalue


def large_level(file):
    yield ["Independent variables", "Level", "Mean p-value"]
    for name, measure in {
        "100,000 rows, 1 column each": partial(unconditional_pvalue, 100_000, 1),
        "5,000 rows, post-nonlinear given 3 columns": partial(
            pvalue, "Post-nonlinear, 3 columns", "arpo", 5000, False
        ),
    }.items():
        pvalues = measured(file, name, LARGE_SAMPLES, measure)
        yield [name, f"{np.mean(pvalues <= ALPHA):.2f}", f"{pvalues.mean():.2f}"]


def estimates(case, seed):
    """Returns the true MI, the default estimate, and the Gaussian one after a linear regression."""
    x, y, z, true = KNOWN[case](np.random.default_rng([1, seed]), MI_ROWS)
    with warnings.catch_warnings(action="ignore"):
        default = estimate_mi(x, y, given=z, seed=seed).value

    def logdet(*parts):
        return np.linalg.slogdet(np.atleast_2d(np.cov(np.column_stack(parts).T)))[1]

    linear = (logdet(x, z) + logdet(y, z) - logdet(x, y, z) - logdet(z)) / 2
    return [true, default, linear]


def conditional_mi(file):
    yield ["Case", "True", "`estimate_mi`", "Partial correlation"]
    for case in KNOWN:
        true, *others = measured(file, f"MI/{case}", MI_SAMPLES, partial(estimates, case)).T
        cells = [f"{values.mean():.2f} ± {values.std(ddof=1):.2f}" for values in others]
        yield [case, f"{true[0]:.2f}", *cells]
