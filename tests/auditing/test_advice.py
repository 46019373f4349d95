"""Each model here has one known weakness, or none."""

import re

import pytest

from tests.auditing.test_checks import audited


def numbered(count):
    """Rows that no attack can change, whose number says all. The odd ones are Good."""
    return [(f"#{number}#", "Good" if number % 2 else "Bad") for number in range(count)]


def by_number(probability_of_good):
    def model(texts):
        return [probability_of_good(int(re.search(r"#(\d+)#", text)[1])) for text in texts]

    return model


def test_a_sound_model_gets_no_advice(tmp_path):
    page = tmp_path / "audit.html"
    model = by_number(lambda number: 0.99 if number % 2 else 0.01)
    assert audited(model, numbered(100), report=page)["advice"] == {}
    assert "What would help" not in page.read_text()


@pytest.mark.filterwarnings("ignore::arpo.errors.ReliabilityWarning")
def test_crossed_labels_get_only_that_advice():
    model = by_number(lambda number: 0.01 if number % 2 else 0.99)
    assert list(audited(model, numbered(60))["advice"]) == ["guessing"]


def test_a_label_that_is_given_too_seldom_needs_a_lower_threshold():
    model = by_number(lambda number: 0.99 if number % 4 == 1 else 0.3)
    advice = audited(model, numbered(40))["advice"]
    assert list(advice) == ["label"]
    assert "50% of the rows of Good, but is right 100%" in advice["label"]


def test_overconfidence_gets_the_temperature_that_undoes_it():
    # It is right on 4 rows in 5 at odds of 4 ** 3, so the temperature is 3.
    def probability(number):
        says_good = (number % 2 == 1) != (number % 5 == 0)
        return 64 / 65 if says_good else 1 / 65

    advice = audited(by_number(probability), numbered(200), suite="text-v1")["advice"]
    assert list(advice) == ["calibration"]
    temperature = re.search(r"too sure.* by (\d\.?\d?)", advice["calibration"])[1]
    assert float(temperature) == pytest.approx(3, abs=0.25)


def test_a_weak_domain_is_named():
    model = by_number(lambda number: 0.9 if number % 2 or number >= 40 else 0.1)
    rows = numbered(60)
    advice = audited(model, {"near": rows[:40], "far": rows[40:]})["advice"]
    assert "only 50% in far" in advice["domain"]


def test_typos_are_told_apart_from_words():
    def exact(texts):
        return [0.99 if "zeppelin" in text.lower() else 0.01 for text in texts]

    rows = [(f"zeppelin {number}", "Good") for number in range(10)] + numbered(20)[::2]
    advice = audited(exact, rows)["advice"]
    assert list(advice) == ["typos"]
    assert advice["typos"].startswith("Typos cost 50 points, where changes of whole words cost 0.")
