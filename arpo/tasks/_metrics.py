"""Each task's usual figure."""

import math
import re
import statistics
import string
import warnings
from collections import Counter
from collections.abc import Hashable, Sequence
from decimal import Decimal

_NUMBER = re.compile(r"(?:(?<![\w)])-)?(?:\d+(?:,\d{3}(?!\d))*(?:\.\d+)?|\.\d+)")
_ARTICLE = re.compile(r"\b(a|an|the)\b")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_FINAL = "####"


def f1_and_matthews(
    truth: Sequence[Hashable], predicted: Sequence[Hashable]
) -> tuple[float, float]:
    """F1 is the mean over the labels, so that none has to be called the positive one."""
    from sklearn.metrics import f1_score, matthews_corrcoef

    with warnings.catch_warnings(action="ignore"):  # of labels that were never predicted
        f1 = f1_score(truth, predicted, average="macro")
        return float(f1), float(matthews_corrcoef(truth, predicted))


def pearson(a: Sequence[float], b: Sequence[float]) -> float:
    """0 where either is constant."""
    return statistics.correlation(a, b) if len(set(a)) > 1 and len(set(b)) > 1 else 0.0


def spearman(a: Sequence[float], b: Sequence[float]) -> float:
    from scipy.stats import rankdata

    return pearson(rankdata(a).tolist(), rankdata(b).tolist())


def _words(text: str) -> list[str]:
    """SQuAD's normal form: no case, punctuation or articles."""
    return _ARTICLE.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()


def exact_match(prediction: str, answer: str) -> bool:
    return _words(prediction) == _words(answer)


def token_f1(prediction: str, answer: str) -> float:
    said, right = Counter(_words(prediction)), Counter(_words(answer))
    total = said.total() + right.total()
    return 2 * (said & right).total() / total if total else 1.0


def final_answer_match(prediction: str, answer: str) -> bool:
    """Compares what follows "####" in each, or all of it without that mark.

    Where the answer is a number, it is compared by value with the first number after the
    prediction's mark, or else its last number.
    """
    wanted = answer.rpartition(_FINAL)[2].strip()
    _, marked, after = prediction.partition(_FINAL)
    if not _NUMBER.fullmatch(wanted):
        said = after if marked else prediction
        return exact_match(said, wanted) if _words(wanted) else said.strip() == wanted
    numbers = _NUMBER.findall(after)[:1] if marked else _NUMBER.findall(prediction)[-1:]
    return any(_value(number) == _value(wanted) for number in numbers)


def _value(number: str) -> Decimal:
    return Decimal(number.replace(",", ""))


def pass_at(k: int, samples: int, passed: int) -> float:
    """The chance that k of the samples, drawn at random, include one that passed."""
    return 1 - math.comb(samples - passed, k) / math.comb(samples, k)
