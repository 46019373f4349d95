import json
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from arpo.distill import read_images
from arpo.errors import DataError, DataWarning


def stored(root, image, name, **options):
    (root / "class").mkdir(exist_ok=True)
    image.save(root / "class" / name, **options)


@pytest.mark.parametrize(
    ("image", "name", "colour"),
    [
        (Image.new("L", (5, 5), 80), "grey.png", (80, 80, 80)),
        (Image.fromarray(np.full((5, 5), 80 * 257, np.uint16)), "deep.png", (80, 80, 80)),
        (Image.new("RGBA", (5, 5), (0, 0, 255, 51)), "faint.png", (204, 204, 255)),
        (Image.new("LA", (5, 5), (0, 0)), "clear.png", (255, 255, 255)),
        (Image.new("CMYK", (5, 5), (255, 0, 0, 0)), "cyan.JPG", (0, 255, 255)),
        (Image.new("RGB", (5, 5), (255, 0, 0)).quantize(), "palette.gif", (255, 0, 0)),
    ],
)
def test_colour_modes(tmp_path, image, name, colour):
    stored(tmp_path, image, name)
    expected = torch.tensor(colour).view(1, 3, 1, 1).expand(1, 3, 4, 4) / 255
    pixels = read_images(tmp_path, size=4).load([0])
    torch.testing.assert_close(pixels, expected, atol=2 / 255, rtol=0)


def test_a_rotated_photo_comes_upright(tmp_path):
    image = Image.new("L", (16, 16))
    exif = Image.Exif()
    image.paste(255, (0, 0, 8, 16))
    exif[ExifTags.Base.Orientation] = 6  # the stored left side is the top
    stored(tmp_path, image, "turned.jpg", exif=exif)
    pixels = read_images(tmp_path, size=16).load([0])[0]
    assert pixels[:, :7].min() > 0.9
    assert pixels[:, 9:].max() < 0.1


def test_strays_are_skipped_and_a_corrupt_image_is_named_when_it_is_read(tmp_path):
    stored(tmp_path, Image.effect_noise((64, 64), 50), "a.png")
    folder = (tmp_path / "class").rename(tmp_path / "sea_lion")
    (folder / "cut.png").write_bytes((folder / "a.png").read_bytes()[:300])
    (folder / "loop").symlink_to(folder)
    for stray in ("sea_lion/notes.txt", "sea_lion/._a.png", "cover.png", ".DS_Store"):
        (tmp_path / stray).write_text("x")
    with pytest.warns(DataWarning, match="Skipped 2 file"):
        images = read_images(tmp_path, size=4)
    assert (images.names, len(images)) == (["sea lion"], 2)
    images.load([0])
    with pytest.raises(DataError, match=r"cut\.png cannot be read"):
        images.load([1])


@pytest.fixture
def table(tmp_path):
    for name in "ab":
        Image.new("RGB", (4, 4)).save(tmp_path / f"{name}.png")

    def write(text, name="table.csv", **options):
        (tmp_path / name).write_text(text)
        return read_images(tmp_path / name, size=4, **options)

    return write


@pytest.mark.parametrize(
    ("text", "options", "kind", "texts"),
    [
        ("path,label\na.png,cat\nb.png,dog", {}, "classes", [("cat",), ("dog",)]),
        ("path,label\na.png,cat| dog\nb.png,", {}, "labels", [("cat", "dog"), ()]),
        ("path,label\na.png,cat\na.png,dog", {}, "labels", [("cat", "dog")]),
        ("Image,Caption\na.png,x; y\na.png,z", {}, "captions", [("x; y", "z")]),
        ("f,s\na.png,x\nb.png,y", {"image": "f", "caption": "s"}, "captions", [("x",), ("y",)]),
    ],
)
def test_tables(table, text, options, kind, texts):
    images = table(text, **options)
    assert (images.kind, images.texts) == (kind, texts)


def test_json_lists_hold_several_labels(table):
    rows = [{"image": "a.png", "labels": ["cat", "dog"]}, {"image": "b.png", "labels": []}]
    images = table("\n".join(map(json.dumps, rows)), "table.jsonl")
    assert (images.kind, images.texts) == ("labels", [("cat", "dog"), ()])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("path,label\na.png,cat\nc.png,dog", {}, "Row 2 .* names 'c.png'"),
        ("x,label\na.png,cat", {}, "which holds the image paths"),
        ("path,label\na.png,cat", {"label": "lable"}, "Did you mean 'label'"),
        ("path,label\na.png,\nb.png,", {}, "anything in column 'label'"),
    ],
)
def test_bad_tables(table, text, options, message):
    with pytest.raises(DataError, match=message):
        table(text, **options)


def test_missing_and_empty_folders(tmp_path):
    with pytest.raises(DataError, match="does not exist"):
        read_images(tmp_path / "absent", size=4)
    with pytest.raises(DataError, match="no class folders"):
        read_images(tmp_path, size=4)


def test_cifar_splits_evenly_by_class(shared):
    rest, held = read_images(shared / "cifar10_subset" / "test", size=32).split(0.1)
    assert set(rest.paths).isdisjoint(held.paths)
    assert list(Counter(held.texts).values()) == [20] * 10
    expected = torch.tensor(np.array(Image.open(rest.paths[0]))).permute(2, 0, 1) / 255
    assert torch.equal(rest.load([0])[0], expected)
