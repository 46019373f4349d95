import itertools
import random
import unicodedata
from collections import Counter

import pytest

from arpo.data import read_corpus
from arpo.data._copies import folded_content
from arpo.data._sampler import batches, independent_batches
from arpo.errors import ArpoWarning, DataError
from arpo.types import Example


def corpus(source, target=(), **options):
    return read_corpus(source, target, validation=0.25, **options)


def write(path, labels, word="row"):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"{word} {i}\t{label}\n" for i, label in enumerate(labels * 8)))
    return path


def test_no_text_is_on_both_sides_of_the_split(toy_files):
    data = corpus(toy_files[:2], toy_files[2:])
    assert {row.text for row in data.train}.isdisjoint(row.text for row in data.validation)
    assert len(data.train) + len(data.validation) == 320
    assert len(data.validation) == pytest.approx(80, abs=10)
    assert data.labels == ["Bad", "Good"]
    assert data.domains == ["gadgets", "films"]
    assert len(data.target) == 160


def test_files_of_one_name_are_two_domains_and_a_column_can_name_them(tmp_path):
    files = [write(tmp_path / folder / "train.tsv", ["0", "1"], folder) for folder in "ab"]
    assert len(corpus(files).domains) == 2
    (tmp_path / "all.csv").write_text(
        "text,site,label\n" + "".join(f"row {i},s{i % 3},{i % 2}\n" for i in range(24))
    )
    assert corpus([tmp_path / "all.csv"], domain="site").domains == ["s0", "s1", "s2"]


def test_label_sets_that_disagree_are_both_shown(tmp_path):
    with pytest.raises(DataError, match=r"\['neg', 'pos'\].*\['0', '1'\]"):
        corpus([write(tmp_path / "a.tsv", ["0", "1"]), write(tmp_path / "b.tsv", ["neg", "pos"])])


def test_a_label_with_one_row_is_pointed_out(tmp_path):
    path = write(tmp_path / "a.tsv", ["0", "1"])
    path.write_text(path.read_text() + "Total\t8\n")
    with pytest.warns(ArpoWarning, match=r"\['8'\] have one row"):
        corpus([path])


def test_target_rows_that_are_in_the_source_are_counted(shared):
    with pytest.warns(ArpoWarning, match="169 of the 400 rows"):
        data = corpus(*(shared / f"fdu_mtl/magazines.task.{part}" for part in ("train", "test")))
    assert (len(data.target), data.repeated) == (231, {"magazines.task.test": 169})


def test_balanced_batches_even_out_domains_and_labels():
    sizes = {("a", "0"): 90, ("a", "1"): 10, ("b", "0"): 10, ("b", "1"): 90}
    rows = [
        Example(str(i), label, domain) for (domain, label), n in sizes.items() for i in range(n)
    ]
    for batch in itertools.islice(batches(rows, 16, balanced=True, seed=0), 20):
        assert Counter((row.domain, row.label) for row in batch) == dict.fromkeys(sizes, 4)
    assert set(next(batches(rows, 200, balanced=False, seed=0))) == set(rows)


def test_the_overlap_ignores_case(tmp_path):
    files = [
        write(tmp_path / f"{i}.tsv", ["0", "1"], word) for i, word in enumerate(["row", "ROW"])
    ]
    with pytest.warns(ArpoWarning, match="All 16 rows of the target 1 .* gets no score"):
        data = corpus(files[:1], files[1:])
    assert (data.target, data.repeated) == ([], {"1": 16})
    with pytest.warns(ArpoWarning, match="16 of the 16 rows .* flatters"):
        data = corpus(files[:1], files[1:], separate_copies=False)
    assert (len(data.target), data.repeated) == (16, {})


COPIES = [
    str,
    str.upper,
    lambda text: text.replace(" ", " \u00a0"),
    lambda text: text.replace("'", "\u2019").replace(",", " ,") + "!!",
    lambda text: text.replace("'", "").replace(",", ""),
    lambda text: unicodedata.normalize("NFD", text),
    lambda text: "\u200b" + text.replace("c", "\uff43"),
]


def test_near_copies_stay_on_one_side_of_every_split():
    rows = [
        Example(copy(f"caf\u00e9 {n} isn't big, is it"), "ab"[n % 2], f"site{index % 2}")
        for n in range(60)
        for index, copy in enumerate(COPIES)
    ]

    def numbers(part):
        return {"".join(filter(str.isdecimal, row.text)) for row in part}

    data = corpus(rows, test=0.1)
    parts = [numbers(part) for part in (data.train, data.validation, data.holdout)]
    assert min(map(len, parts)) > 0
    assert sum(map(len, parts)) == 60
    as_stored = corpus(rows, separate_copies=False)
    assert numbers(as_stored.train) & numbers(as_stored.validation)


def test_texts_that_differ_in_meaning_are_no_copies():
    texts = ["1.5", "15", "1 5", "-15", "3 - 4", "3 * 4", "3 + 4", ":)", ":(", "C++", "C", "$5"]
    texts += ["5", "ok \U0001f600", "ok \U0001f621", "s\u00ed", "si"]
    rows = [*map(Example, texts), Example("a b", pair="c"), Example("a", pair="b c")]
    rows += [Example("a", choices=("b", choice)) for choice in "cd"]
    rows += [Example(code, tests="f()") for code in ("f(a, b)", "f(ab)")]
    assert len(set(map(folded_content, rows))) == len(rows)


def test_rows_with_no_near_copies_are_split_as_stored_runs_were():
    rows = [Example(f"row {n % 38}", "ab"[n % 2], f"site{n % 19 % 2}") for n in range(44)]
    random.Random(0).shuffle(rows)
    data = read_corpus(rows, validation=0.15, test=0.15, shots=2, seed=3)
    parts = (data.train, data.validation, data.holdout)
    # As the release that wrote format 2 split them.
    stored = [[7, 37, 18, 12], [6, 5, 28, 27, 4, 5, 4, 25], [1, 10, 35, 1, 24]]
    assert [[int(row.text[4:]) for row in part] for part in parts] == stored


@pytest.mark.parametrize("seed", [0, 1])
def test_target_rows_that_repeat_the_source_are_left_out_and_counted(seed):
    source = [Example(f"old row {n}", "ab"[n % 2], "x") for n in range(40)]
    fresh = [Example(f"new row {n}", "ab"[n % 2], "y") for n in range(6)]
    target = [Example(f"{row.text.title()}.", row.label, "y") for row in source[:20]] + fresh
    for given in (
        {"source": source, "target": target},
        {"source": source + target, "hold_out": ["y"]},
    ):
        with pytest.warns(ArpoWarning, match="20 of the 26 rows of the target y .* left out"):
            data = read_corpus(**given, seed=seed)
        assert (data.target, data.repeated) == (fresh, {"y": 20})
        assert len(data.train + data.validation) == 40


@pytest.mark.parametrize(
    "keys",
    [
        {"domain": "site"},
        {"text": "body"},
        {"text": 1, "label": 2, "domain": 0},
        {"header": True},
        {"delimiter": ","},
        {"text": "body", "label": "stars", "domain": "site", "header": True, "delimiter": ","},
    ],
)
def test_the_sources_keys_yield_where_unlabelled_texts_have_no_such_column(keys, tmp_path):
    def saved(name, lines):
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines))
        return tmp_path / name

    rows = [f"s{n % 3},this is row {n},{n % 2}" for n in range(24)]
    source = saved("source.csv", ["site,body,stars", *rows])
    texts = ["Well, it was a fine day", "it rained on us all", "No, not again, please"]
    for unlabelled in (
        saved("plain.txt", texts),
        saved("one.csv", ["comment", *(f'"{text}"' for text in texts)]),
        [Example(text) for text in texts],
    ):
        data = corpus(source, unlabelled=unlabelled, **{"label": "stars"} | keys)
        assert [row.text for row in data.unlabelled] == texts

    table = saved("table.txt", ["site,body,stars", *rows[:6]])
    data = corpus(source, unlabelled=table, **{"label": "stars"} | keys)
    assert [row.text for row in data.unlabelled] == [f"this is row {n}" for n in range(6)]
    assert len({row.domain for row in data.unlabelled}) == (3 if "domain" in keys else 1)


def test_a_column_is_not_guessed_in_place_of_a_named_one():
    source = [{"body": f"row {n}", "site": f"s{n % 3}", "label": n % 2} for n in range(24)]
    with pytest.raises(DataError, match="Unknown column 'body'"):
        corpus(source, unlabelled=[{"title": "a b c", "id": 1}], text="body", domain="site")
    data = corpus(source, [{"body": "new", "label": 0}], text="body", domain="site")
    assert data.target == [Example("new", "0", "target")]


def test_independent_batches_keep_the_labels_shares_and_part_them_from_the_domain():
    sizes = {("a", "rare"): 18, ("a", "common"): 82, ("b", "rare"): 2, ("b", "common"): 98}
    rows = [
        Example(f"{domain} {label} {n}", label, domain)
        for (domain, label), size in sizes.items()
        for n in range(size)
    ]
    drawn = Counter((row.domain, row.label) for row in next(independent_batches(rows, 400, seed=0)))
    assert drawn == {
        ("a", "rare"): 20,
        ("a", "common"): 180,
        ("b", "rare"): 20,
        ("b", "common"): 180,
    }
