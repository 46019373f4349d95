"""The standard metrics of each task."""

import math
import re
import statistics
import string
import warnings
from collections import Counter
from collections.abc import Hashable, Sequence
from decimal import Decimal
from fractions import Fraction

_NUMBER = re.compile(
    r"(?:(?<![\w)])-\$?)?(?:\d+/0*[1-9]\d*(?!\.?\d)|\d+(?:,\d{3}(?!\d))*(?:\.\d+)?|\.\d+)"
)
_ARTICLE = re.compile(r"(?<![-+*/^=<>])\b(a|an|the)\b(?![-+*/^=<>])")
# An operator between spaces, where a number or a variable stands on each side of it.
_SPACED = re.compile(r"(\d|\b[a-z]|\)) ?([-+*/^=<>]) ?(?=\d|[a-z]\b|\()")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_PUNCTUATION = re.compile(
    rf"""(  # these change the value, and are kept
        [+^=<>]
      | (?<=\d)[.,:](?=\d) | (?<![\w.])\.(?=\d)
      | (?<=[\w)])[*/](?=[\w(])
      | (?<!\w)-(?=[$.]?\d|[a-z]\b|\() | (?:(?<=[\d)])|(?<=\b[a-z]))-(?=\d|[a-z]\b|\()
      | (?<=[\w*/^-])\( | \)(?=[\w*/^(])
    ) | [{re.escape(string.punctuation)}]""",
    re.VERBOSE,
)
_FINAL = "####"


def f1_and_matthews(
    truth: Sequence[Hashable], predicted: Sequence[Hashable]
) -> tuple[float, float]:
    """Returns macro F1, which needs no label to be the positive one, and Matthews' correlation."""
    from sklearn.metrics import f1_score, matthews_corrcoef

    with warnings.catch_warnings(action="ignore"):  # of labels that were never predicted
        f1 = f1_score(truth, predicted, average="macro")
        return float(f1), float(matthews_corrcoef(truth, predicted))


def pearson(a: Sequence[float], b: Sequence[float]) -> float:
    """Returns Pearson's correlation, or 0 if either sequence is constant."""
    if len(set(a)) < 2 or len(set(b)) < 2:
        return 0.0
    return statistics.correlation(a, b)


def spearman(a: Sequence[float], b: Sequence[float]) -> float:
    from scipy.stats import rankdata

    return pearson(rankdata(a).tolist(), rankdata(b).tolist())


def _words(text: str) -> list[str]:
    """Returns the words in SQuAD's normal form, with no case, punctuation or articles.

    Unlike SQuAD's script, it keeps the signs that change the value of a formula.
    """
    text = _SPACED.sub(r"\1\2", _THOUSANDS.sub("", text.lower().replace("\u2212", "-")))
    return _ARTICLE.sub(" ", _PUNCTUATION.sub(r"\1", text)).split()


def exact_match(prediction: str, answer: str) -> bool:
    return _words(prediction) == _words(answer)


def token_f1(prediction: str, answer: str) -> float:
    """Returns SQuAD's F1 between the two texts' bags of words."""
    predicted_words = Counter(_words(prediction))
    answer_words = Counter(_words(answer))
    total = predicted_words.total() + answer_words.total()
    if total == 0:
        return 1.0
    return 2 * (predicted_words & answer_words).total() / total


def final_answer_match(prediction: str, answer: str) -> bool:
    """Compares what follows "####" in each, or all of it without that mark.

    Where the answer is a number, it is compared by value with the first number after the
    prediction's mark, or else its last number.
    """
    prediction = prediction.replace("\u2212", "-")
    answer = answer.replace("\u2212", "-")
    wanted = answer.rpartition(_FINAL)[2].strip()
    _, marked, after = prediction.partition(_FINAL)
    if not _NUMBER.fullmatch(wanted):
        final = after if marked else prediction
        if not _words(wanted):  # such as the choice "A", which the normal form would drop
            return final.strip() == wanted
        return exact_match(final, wanted)
    numbers = _NUMBER.findall(after)[:1] if marked else _NUMBER.findall(prediction)[-1:]
    return any(_value(number) == _value(wanted) for number in numbers)


def _value(number: str) -> Fraction:
    top, _, bottom = number.replace(",", "").replace("$", "").partition("/")
    return Fraction(Decimal(top)) / Fraction(Decimal(bottom or 1))


def pass_at(k: int, samples: int, passed: int) -> float:
    """Returns the chance that k of the samples, drawn at random, include one that passed."""
    return 1 - math.comb(samples - passed, k) / math.comb(samples, k)
