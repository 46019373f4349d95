"""The backbone that is chosen for the rows."""

import pytest

import arpo


@pytest.mark.parametrize(
    ("text", "second", "backbone"),
    [
        ("teh battery realy isnt that good, but the screen is", None, "e5-small-v2"),
        ("Die Lieferung kam leider viel zu spät und war kaputt", None, "multilingual"),
        ("El pedido llegó tarde y la caja estaba rota", None, "multilingual"),
        ("这个产品的质量很差我不会再买了", None, "multilingual"),
        ("A man is asleep on the sofa", "Somebody is resting", "nli"),
        ("Ein Mann schläft auf dem Sofa und es ist dunkel", "Jemand ruht", "multilingual"),
    ],
)
def test_the_backbone_suits_the_rows_and_the_reason_is_given(
    text, second, backbone, tmp_path, caplog
):
    rows = [arpo.Example(f"{text} {n}", "ab"[n % 2], pair=second) for n in range(20)]
    with caplog.at_level("INFO", "arpo"):
        name = arpo.compose({"data.source": rows, "out": tmp_path}).config.model.name
    assert backbone in name
    assert f"The model is {name}, " in caplog.text


def test_the_unlabelled_rows_count_and_the_target_does_not(tmp_path):
    english = [(f"The parcel came late {n}", "ab"[n % 2]) for n in range(20)]
    german = [(f"Die Lieferung kam leider viel zu spät {n}", "ab"[n % 2]) for n in range(20)]

    def backbone(key):
        config = {"data.source": english, key: german, "out": tmp_path}
        return arpo.compose(config).config.model.name

    assert "multilingual" in backbone("data.unlabelled")
    assert "multilingual" not in backbone("data.target")
