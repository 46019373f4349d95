import sys

import pytest

from arpo.errors import ConfigError
from arpo.registry import Registry


@pytest.fixture
def shapes():
    registry = Registry("shape", "arpo.test_shapes")

    @registry.register("square")
    def square(side, colour="red"):
        return side, colour

    registry.register("circle", lambda: "round")
    return registry


def test_register_get_create_and_names(shapes):
    assert shapes.names() == ["circle", "square"]
    assert shapes.get("circle")() == "round"
    assert shapes.create("square", side=2) == (2, "red")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r.get("sqare"), "Did you mean 'square'. Known: circle, square"),
        (
            lambda r: r.create("square", side=1, color=2),
            "Unknown option 'color'. Did you mean 'colour'",
        ),
        (lambda r: r.create("square"), "missing a required argument: 'side'"),
        (lambda r: r.register("circle", int), "already registered"),
        (lambda r: r.register(int), "takes the name first"),
    ],
)
def test_mistakes_are_named(shapes, call, message):
    with pytest.raises(ConfigError, match=message):
        call(shapes)


def test_entry_points_are_listed_at_once_and_imported_on_use(shapes, tmp_path, monkeypatch):
    info = tmp_path / "plugin-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[arpo.test_shapes]\nstar = shape_plugin:star\nbroken = absent:x\n"
    )
    (tmp_path / "shape_plugin.py").write_text("def star(points): return '*' * points")
    monkeypatch.syspath_prepend(tmp_path)

    assert shapes.names() == ["broken", "circle", "square", "star"]
    assert "shape_plugin" not in sys.modules
    assert shapes.create("star", points=3) == "***"
    with pytest.raises(ConfigError, match="failed to load from absent:x"):
        shapes.get("broken")
