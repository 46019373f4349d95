"""A package imports only what another's `__init__` exports, and no files import in a circle."""

import ast
import graphlib

import grimp
import pytest

from tests.support import ROOT

PACKAGE = ROOT / "arpo"
# These offer names from higher floors. They load them at first use, and import them for typing.
LAZY_MODULES = ("arpo", "arpo.training")


def exported(package):
    names = set()
    for node in ast.parse((PACKAGE / package / "__init__.py").read_text()).body:
        if isinstance(node, ast.ImportFrom):
            names.update(alias.name for alias in node.names if not alias.name.startswith("_"))
    return names


def reaches_inside(module, names, home):
    """Returns whether `from module import names` takes what another package does not export."""
    parts = module.split(".")
    if parts[0] != "arpo" or len(parts) == 1:
        return False
    package = parts[1]
    if package == home or not (PACKAGE / package).is_dir():
        return False
    return len(parts) > 2 or not set(names) <= exported(package)


def forbidden_imports(source, home):
    """Returns the statements in `source`, a file of the package `home`, that break the rule."""
    forbidden = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            if reaches_inside(node.module, [alias.name for alias in node.names], home):
                forbidden.append(ast.unparse(node))
        elif isinstance(node, ast.Import):
            for alias in node.names:
                if reaches_inside(alias.name, [], home):
                    forbidden.append(f"import {alias.name}")
    return forbidden


def test_no_package_reaches_into_another():
    found = []
    for path in PACKAGE.rglob("*.py"):
        home = path.relative_to(PACKAGE).parts[0]
        found += [f"{path}: {line}" for line in forbidden_imports(path.read_text(), home)]
    assert found == []


@pytest.mark.parametrize(
    "source",
    [
        "from arpo.gate import Gate, _base",
        "from arpo.gate._base import Gate",
        "import arpo.gate._base",
    ],
)
def test_only_a_packages_own_files_may_reach_inside_it(source):
    assert forbidden_imports(source, home="training") == [source]
    assert forbidden_imports(source, home="gate") == []


def is_import_of_the_extension(graph, importer, imported):
    """The compiled module has no source file, so grimp mistakes it for the package that has it."""
    lines = graph.get_import_details(importer=importer, imported=imported)
    return all(f"import {imported}._native" in line["line_contents"] for line in lines)


def import_circle(package, lazy_modules=()):
    """Returns the modules of one circle of imports, or an empty set if there is none.

    Imports inside functions count. So do those under TYPE_CHECKING, except in `lazy_modules`.
    """
    with_typing = grimp.build_graph(package, cache_dir=None)
    without_typing = grimp.build_graph(package, cache_dir=None, exclude_type_checking_imports=True)
    sorter = graphlib.TopologicalSorter()
    for module in with_typing.modules:
        graph = without_typing if module in lazy_modules else with_typing
        for imported in graph.find_modules_directly_imported_by(module):
            if not is_import_of_the_extension(graph, module, imported):
                sorter.add(module, imported)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        return set(error.args[1])
    return set()


def test_no_files_import_each_other_in_a_circle():
    assert import_circle("arpo", LAZY_MODULES) == set()


@pytest.mark.parametrize(
    ("closing_import", "is_for_typing"),
    [
        ("from toy import first", False),
        ("def late():\n    from toy.first import name", False),
        ("from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import toy.first", True),
    ],
)
def test_a_circle_is_found_however_it_closes(closing_import, is_for_typing, tmp_path, monkeypatch):
    toy = tmp_path / "toy"
    toy.mkdir()
    (toy / "__init__.py").touch()
    (toy / "first.py").write_text("import toy.second")
    (toy / "second.py").write_text("import toy.third")
    (toy / "third.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert import_circle("toy") == set()

    (toy / "third.py").write_text(closing_import)
    circle = {"toy.first", "toy.second", "toy.third"}
    assert import_circle("toy") == circle
    assert import_circle("toy", lazy_modules=["toy.third"]) == (set() if is_for_typing else circle)
