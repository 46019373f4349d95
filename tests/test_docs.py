"""Runs the examples, and the Python blocks of the pages on components."""

import re
import runpy

import pytest

from arpo.composer._fit_schema import FIT
from arpo.estimators import mi_estimators
from tests.support import ROOT


@pytest.mark.parametrize(
    "page", ["kernels", "estimators", "losses", "perturbations", "gates", "search"]
)
def test_code_blocks_run(page, request):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert blocks
    namespace = {}
    for block in blocks:
        if "textattack" in block:
            request.getfixturevalue("textattack")
        exec(compile(block, page, "exec"), namespace)


def test_the_config_page_matches_the_schema():
    table = runpy.run_path(str(ROOT / "scripts" / "config_table.py"))["table"]()
    assert len(table.splitlines()) == len(FIT.keys) + 2
    assert table in (ROOT / "docs" / "config.md").read_text(), (
        "paste in `python scripts/config_table.py`"
    )


def test_a_registered_estimator_joins_the_benchmark_table(monkeypatch):
    monkeypatch.setattr(mi_estimators, "_factories", {})
    runpy.run_module("examples.own_estimator")
    from benchmarks.estimator_tables import bias_and_spread

    assert mi_estimators.names() == ["leave_one_out"]
    cells = bias_and_spread("leave_one_out", ["gaussian_2"], rows=2000, seeds=2)
    assert abs(float(cells["gaussian_2"].split()[0])) < 0.6
