"""A file's text comes back exactly, or the error names the line and data.encoding."""

import gzip
import os
import threading

import pytest

from arpo.data import RowReader, _stream
from arpo.data._reader import read_file
from arpo.data._table import ReadOptions
from arpo.errors import ArpoWarning, DataError
from tests.data.test_cases import CASES

pytestmark = pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")
# Model-written.
RUSSIAN = ["Отличный товар, всем советую", "Заказ сломался через неделю", "Доставка была быстрой"]
JAPANESE = ["とても良い商品でした", "一週間で壊れてしまいました", "配送が早くて助かりました"]
CHINESE = ["这个产品非常好用", "用了一周就坏了", "发货很快我们都很满意"]
KOREAN = ["정말 좋은 제품입니다", "일주일 만에 고장났어요", "배송이 빨라서 좋았습니다"]
GERMAN = ["Die Größe passt sehr gut", "Leider für die Küche zu schwer", "Schöne Qualität"]
POLISH = ["Świetny produkt, bardzo dziękuję", "Zepsuł się po tygodniu", "Przesyłka przyszła późno"]
ENGLISH = ["It isn\u2019t worth £20", "A “cosy” café", "Fine \u2013 nothing more"]
PLAIN = ["a text in plain letters"] * 3000


@pytest.fixture
def saved(tmp_path):
    def save(texts, encoding):
        lines = ["text\tlabel", *(f"{text}\t{i % 2}" for i, text in enumerate(texts))]
        (tmp_path / "data.tsv").write_bytes("\r\n".join(lines).encode(encoding, "surrogateescape"))
        return tmp_path / "data.tsv"

    return save


def whole(path, **options):
    return [row.text for row in read_file(path, ReadOptions(**options)).examples]


def streamed(path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_stream, "BLOCK_BYTES", 1001)
        return [row.text for row in RowReader().given(path)]


@pytest.mark.parametrize(
    ("texts", "encoding"),
    [
        *((RUSSIAN, name) for name in ("cp1251", "koi8-r", "cp866", "utf-16", "utf-16-be")),
        *((JAPANESE, name) for name in ("shift_jis", "euc_jp", "iso2022_jp", "utf-32")),
        *((CHINESE, name) for name in ("gbk", "utf-8", "utf-8-sig", "utf-16", "utf-16-le")),
        *((GERMAN, name) for name in ("cp1252", "mac-roman", "cp850")),
        *((POLISH, name) for name in ("cp1250", "iso8859-2")),
        (KOREAN, "cp949"),
        (ENGLISH, "cp1252"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_text_comes_back_however_late_it_starts(saved, texts, encoding):
    assert whole(saved(texts, encoding)) == texts
    late = saved(PLAIN + texts, encoding)
    assert whole(late) == streamed(late) == PLAIN + texts


def test_the_notice_shows_what_the_encoding_gives():
    with pytest.warns(ArpoWarning, match="line 2.*cp1251.*'Отличный'.*data.encoding"):
        assert whole(CASES / "cp1251.csv")[0] == "Отличный товар номер 0 всем советую"


def test_one_bad_byte_is_named_and_the_advice_works():
    with pytest.raises(DataError, match=r"line 14, is not UTF-8.*data\.encoding=utf-8:replace"):
        whole(CASES / "one_bad_byte.csv")
    with pytest.raises(DataError, match="line 14, does not read as utf-8"):
        whole(CASES / "one_bad_byte.csv", encoding="utf-8")
    texts = whole(CASES / "one_bad_byte.csv", encoding="utf-8:replace")
    assert (texts[0], texts[-1]) == ("第0个产品非常好用", "caf\ufffd")


@pytest.mark.parametrize("read", [whole, streamed])
@pytest.mark.parametrize(
    ("texts", "line"),
    [
        ([*ENGLISH, *PLAIN, "caf\udce9"], 3005),
        (["caf\udce9", *PLAIN, "café"], 2),
        (["Größe, Küche, caf\udce9"], 2),
    ],
    ids=range(3),
)
def test_utf8_with_a_bad_byte_is_never_read_as_another_encoding(saved, read, texts, line):
    with pytest.raises(DataError, match=f"line {line}, is not UTF-8, though"):
        read(saved(texts, "utf-8"))


def test_too_little_text_is_refused_and_the_key_settles_it(saved):
    path = saved(["fine", "壊"], "shift_jis")
    with pytest.raises(DataError, match=r"line 3.*not certain.*data\.encoding"):
        whole(path)
    assert whole(path, encoding="shift_jis") == ["fine", "壊"]


@pytest.mark.parametrize("name", ["utf9", "zip", "utf-8:ignore"])
def test_the_key_must_name_an_encoding(saved, name):
    with pytest.raises(DataError, match="must name an encoding"):
        whole(saved(GERMAN, "utf-8"), encoding=name)


def test_a_nul_is_no_label_but_utf16_is_not_read_by_dropping_its_nuls(saved):
    with pytest.warns(ArpoWarning, match="NUL characters, from line 14"):
        data = read_file(CASES / "nul_label.tsv", ReadOptions())
    assert data.summary()["labels"] == {"neg": 6, "pos": 6}
    with pytest.raises(DataError, match=r"data\.encoding=utf-16-le"):
        whole(saved(RUSSIAN, "utf-16-le"), encoding="cp1251")


def test_a_compressed_file_is_read_twice(saved):
    path = saved(RUSSIAN, "cp1251")
    path.write_bytes(gzip.compress(path.read_bytes()))
    assert streamed(path) == RUSSIAN


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs a named pipe")
def test_a_pipe_is_read_once(saved, tmp_path):
    content = saved(RUSSIAN, "cp1251").read_bytes()
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[content], daemon=True).start()
    assert streamed(tmp_path / "pipe") == RUSSIAN


def test_the_real_file_of_mixed_encodings_asks_for_the_key(shared):
    path = shared / "fdu_mtl/dvd.task.train"
    with pytest.raises(DataError, match=r"data\.encoding=utf-8:replace"):
        whole(path)
    texts = whole(path, encoding="utf-8:replace")
    assert len(texts) == path.read_bytes().count(b"\n")
    assert "fiancé" in " ".join(texts)
