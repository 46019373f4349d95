"""`TextClassifier`, which users import from `arpo`."""

from arpo._classifier._estimator import TextClassifier as TextClassifier
