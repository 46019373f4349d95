import sys

import pytest

from arpo.errors import MissingDependencyError
from arpo.perturb import TextAttackOperator, operators
from arpo.types import Example
from tests.support import python


@pytest.mark.parametrize(
    ("name", "text", "check"),
    [
        ("char_insert", "wonderful", lambda new: len(new) == 10),
        ("char_delete", "wonderful", lambda new: len(new) == 8),
        ("char_swap", "wonderful", lambda new: sorted(new) == sorted("wonderful")),
        ("keyboard", "ppp", lambda new: new.replace("p", "") in ("o", "l")),
        ("homoglyph", "wonderful", lambda new: len(new) == 9 and not new.isascii()),
        ("synonym", "terrible", lambda new: new in ("awful", "dire")),
        ("word_order", "one two three", lambda new: sorted(new.split()) == ["one", "three", "two"]),
        (
            "contraction",
            "So we do not know, Sam isn't here",
            lambda new: new == "So we don't know, Sam is not here",
        ),
    ],
)
def test_each_edit_does_what_it_is_named_for(textattack, name, text, check):
    (edited,) = operators.create(name, strength=1.0)([text], seed=1)
    assert edited != text
    assert check(edited)


def test_any_transformation_is_an_operator_and_obeys_both_kinds_of_constraint(textattack):
    delete = textattack.transformations.WordSwapRandomCharacterDeletion()
    constraints = textattack.constraints
    long_only = TextAttackOperator(
        delete, 1.0, constraints=[constraints.pre_transformation.MinWordLength(5)]
    )
    (edited,) = long_only(["the wonderful cat sleeps"])
    assert [len(word) for word in edited.split()] == [3, 8, 3, 5]
    two_only = TextAttackOperator(
        delete, 1.0, constraints=[constraints.overlap.MaxWordsPerturbed(2)]
    )
    assert len(two_only(["aaa bbb ccc ddd"])[0]) == 13


def test_the_text_that_textattack_sees_grows_linearly(textattack):
    seen = []

    class Spy(textattack.transformations.WordSwapRandomCharacterDeletion):
        def _get_transformations(self, text, indices):
            seen.append(text.num_words)
            return super()._get_transformations(text, indices)

    TextAttackOperator(Spy(), 0.1)(["some more words " * 1000])
    assert (len(seen), max(seen)) == (300, 16)


def test_a_synthetic_domain_restyles_whole_texts(textattack):
    rows = [Example("quite lovely", "good", "films")] * 40
    edited = operators.create("synthetic_domain", strength=0.5, style="homoglyph")(rows)
    assert {row.domain for row in edited} == {"films", "synthetic:homoglyph"}
    for row in edited:
        assert [word.isascii() for word in row.text.split()] == [row.domain == "films"] * 2


def test_the_import_has_no_side_effects_and_edits_ignore_the_hash_seed(textattack, tmp_path):
    code = """
        import logging, os, nltk
        class Handler(logging.Handler):
            closed = False
            def close(self): self.closed = True
        handler = Handler()
        environment = dict(os.environ)
        nltk.download = None  # any download would raise
        from arpo.perturb import operators
        edited = operators.create("synonym", strength=1.0)(["great great great terrible"] * 3)
        assert not handler.closed and dict(os.environ) == environment
        print(edited)
    """
    results = {python(code, PYTHONHASHSEED=seed, TA_CACHE_DIR=str(tmp_path)) for seed in ("1", "2")}
    assert len(results) == 1
    assert "superb" in results.pop()
    assert not (tmp_path / "post_install_check_3").exists()


def test_without_nltk_data_typos_work_and_synonyms_say_what_to_install(textattack):
    code = """
        import nltk
        nltk.data.path.clear()
        from arpo.perturb import operators
        print(operators.create("char_swap", strength=1.0)(["ab"]))
        try:
            operators.create("synonym")
        except ImportError as error:
            print(error)
    """
    edited, message = python(code).splitlines()
    assert edited == "['ba']"
    assert "python -m nltk.downloader wordnet" in message


def test_without_the_extra_the_message_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "textattack", None)
    with pytest.raises(MissingDependencyError, match=r"pip install .*\[textattack\]"):
        operators.create("char_swap")
