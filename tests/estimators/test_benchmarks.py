import json
import os
import subprocess
import sys

import pytest

from arpo.estimators import known_distributions

COMPONENTS = """
from arpo.estimators import Gaussian, IndependencePenalty, MIOutput
from arpo.estimators import independence_penalties, mi_estimators

@mi_estimators.register("mine_raised")
class Raised(Gaussian):
    def compute(self, *arguments):
        estimate, loss = super().compute(*arguments)
        return MIOutput(estimate + 1, loss)

@independence_penalties.register("mine_first")
class First(IndependencePenalty):
    def compute(self, x, y):
        return 3 + 2 * x[..., 0, 0]
"""


def test_the_json_holds_the_bias_and_variance_of_imported_components(tmp_path):
    (tmp_path / "components.py").write_text(COMPONENTS)
    command = [sys.executable, "-m", "arpo.benchmarks", "--import", "components.py"]
    command += ["-k", "test_tables and mine_ and not speed", "--benchmark-json", "run.json"]
    # pytest-benchmark turns itself off if it sees that xdist is running.
    environment = {name: value for name, value in os.environ.items() if "XDIST" not in name}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    benchmarks = json.loads((tmp_path / "run.json").read_text())["benchmarks"]
    info = {benchmark["name"]: benchmark["extra_info"] for benchmark in benchmarks}

    errors = info["test_estimator_accuracy[mine_raised]"]["accuracy"]["gaussian_2"]
    assert errors["mi"] == known_distributions()["gaussian_2"].mi
    assert errors["bias"] == pytest.approx(1, abs=0.1)
    assert 0 < errors["variance"] < 0.01
    assert f"{errors['bias']:+.2f} ± {errors['variance'] ** 0.5:.2f}" in result.stdout
    null = info["test_penalty[mine_first]"]["independent"]
    assert null == pytest.approx({"bias": 3, "variance": 4}, rel=0.25)
