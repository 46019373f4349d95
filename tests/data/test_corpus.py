import itertools
from collections import Counter

import pytest

from arpo.data import read_corpus
from arpo.data._sampler import batches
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
    assert (data.labels, data.domains, len(data.target)) == (
        ["Bad", "Good"],
        ["gadgets", "films"],
        160,
    )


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
        corpus([shared / "fdu_mtl/magazines.task.train"], [shared / "fdu_mtl/magazines.task.test"])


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
    with pytest.warns(ArpoWarning, match="16 of the 16 rows"):
        corpus(files[:1], files[1:])
