"""Respelling must not change what a text means."""

import pytest

from arpo.errors import InputError
from arpo.spelling import Respeller
from arpo.training import Respelling

FRAMES = ("{}", "i tried the {} again today", "it is {} now")
AUXILIARIES = "is are was were do does did has have had could would should must need ca wo ai"


def rewritten(respeller, words, frames=FRAMES):
    texts = [frame.format(word) for word in words.split() for frame in frames]
    return [new for text, new in zip(texts, respeller(texts), strict=True) if new != text]


@pytest.mark.parametrize("ending", ["nt", "n't", "n\u2019t", "n t", " n't", "n`t", "n\u00b4t"])
def test_a_contraction_keeps_its_negation_however_it_is_typed(english, ending):
    for auxiliary in AUXILIARIES.split():
        for subject in ("it", "teh terible thing"):
            new = english.respell(f"{subject} {auxiliary}{ending} good")
            assert new.endswith((f" {auxiliary}{ending} good", f" {auxiliary}nt good"))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("dosent", "doesnt"),
        ("wasent", "wasnt"),
        ("wouldt", "wouldnt"),
        ("shudnt", "shouldnt"),
        ("wsnt", "wasnt"),
        ("willnot", "will not"),
        ("notworking", "not working"),
        ("uhappy", "unhappy"),
        ("ynable", "unable"),
        ("unrefundble", "unrefundable"),
        ("hopless", "hopeless"),
    ],
)
def test_a_mistyped_negation_is_mended_or_left(english, typed, meant):
    assert english.respell(f"teh terible {typed}").split(" ", 2)[2] in (typed, meant)


@pytest.mark.parametrize("typed", ["n0t", "nott", "noooot", "n ot", "no t", "n-ot"])
def test_an_attacked_negator_is_restored(english, typed):
    assert english.respell(f"it is {typed} good") == "it is not good"


def test_a_negating_affix_stays_even_among_typos(english):
    words = (
        "unrefundable unfollow atraumatic unshipped uninvoiced noncancelable afebrile atoxic "
        "apyrexial incompliant deauthorize misbilled disfluent cardless feeless"
    )
    assert rewritten(english, words) == []
    for word in words.split():
        assert english.respell(f"teh terible {word}") == f"the terrible {word}"


@pytest.mark.parametrize(
    "text", ["no table", "a typical day", "use less", "now here", "not ice", "in valid", "re-sign"]
)
def test_two_words_are_not_joined_into_another_meaning(english, text):
    assert english.respell(f"teh terible thing, {text}") == f"the terrible thing, {text}"


def test_names_and_jargon_stay(english):
    words = (
        "iban otp venmo jvm donut Etsy zelle klarna sepa kyc sso grpc nginx numpy pytorch lyft "
        "figma okta birria gyoza statin ozempic janky topup pricy Okmetic CapMan youre thats"
    )
    assert rewritten(english, words) == []


def test_common_misspellings_are_mended_though_the_lexicon_has_them(english):
    typed = "recieve definately seperate becuase teh"
    assert english(typed.split()) == ["receive", "definitely", "separate", "because", "the"]


def test_the_neighbours_choose_among_readings(english):
    assert english.respell("a terible copper wzre") == "a terrible copper wire"
    assert english.respell("they wzre terible") == "they were terrible"


@pytest.mark.parametrize(
    "text",
    [
        "camino",
        "nein",
        "el camino es largo",
        "pesimo servicio",
        "Die Lieferung kam leider defekt an, sehr enttäuschend",
        "je ne suis pas content du produit",
        "non mi piace questo prodotto",
        "saya tidak suka barang ini",
        "sipendi chakula hiki kabisa",
        "mujhe yeh bilkul pasand nahi aaya",
    ],
)
def test_another_language_gets_no_english_words(english, text):
    assert english.respell(text) == text


def test_a_word_that_is_mended_in_english_stays_in_spanish(english):
    assert english.respell("it is an excelent restaurant") == "it is an excellent restaurant"
    assert english.respell("es un excelent lugar para comer") == "es un excelent lugar para comer"


def test_a_disguised_word_is_read_in_its_language(english):
    assert english.respell("das ist n1cht seeeehr gut") == "das ist nicht sehr gut"


def test_the_glossary_is_kept_and_corrected_to(english):
    texts = ["my batery is low", "a graet Smart Ph one", "i use zorblte daily"]
    assert english(texts) == ["my battery is low", "a great Smart Phone", "i use zorblte daily"]
    respeller = Respeller(
        english.frequencies, glossary=["Batery", "smart ph one", "Zorblet", "C++"]
    )
    assert respeller(texts) == ["my batery is low", "a great Smart Ph one", "i use zorblet daily"]


@pytest.mark.parametrize("glossary", ["zelle", ["zelle", 3], None])
def test_a_glossary_that_is_no_list_of_texts_is_refused(glossary):
    with pytest.raises(InputError, match="list of words or phrases"):
        Respelling(glossary=glossary)


def test_few_real_sentences_are_rewritten(english, shared):
    lines = (shared / "uci_sentences/yelp_labelled.txt").read_text("utf-8").splitlines()
    assert sum(english.respell(line) != line for line in lines) < 30  # about 25 have a typo
