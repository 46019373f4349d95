"""A package imports only what another's `__init__` exports."""

import ast

from tests.support import ROOT

PACKAGE = ROOT / "arpo"


def exported(package):
    tree = ast.parse((PACKAGE / package / "__init__.py").read_text())
    imports = [node for node in tree.body if isinstance(node, ast.ImportFrom)]
    return {own.name for node in imports for own in node.names if not own.name.startswith("_")}


def trespasses(source, home):
    for node in ast.walk(ast.parse(source)):
        names = (
            [own.name for own in node.names]
            if isinstance(node, ast.Import | ast.ImportFrom)
            else []
        )
        modules = [node.module] if isinstance(node, ast.ImportFrom) else names
        for module in modules:
            top, package, *inner = [*module.split("."), ""][:3] if "." in module else (module, "")
            is_another = (
                top == "arpo" and package not in ("", home) and (PACKAGE / package).is_dir()
            )
            taken = set(names) if isinstance(node, ast.ImportFrom) else set()
            if is_another and (any(inner) or not taken <= exported(package)):
                yield ast.unparse(node)


def test_no_package_reaches_into_another():
    found = {
        str(path): own
        for path in PACKAGE.rglob("*.py")
        if (own := list(trespasses(path.read_text(), path.relative_to(PACKAGE).parts[0])))
    }
    assert found == {}


def test_the_check_sees_both_ways_in():
    source = "from arpo.gate import Gate, _base\nimport arpo.gate._base\nfrom arpo.gate import Gate"
    assert (len(list(trespasses(source, "training"))), list(trespasses(source, "gate"))) == (2, [])
