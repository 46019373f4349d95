"""Every tensor is where it belongs on a device that is not the CPU, and the host seldom waits."""

import json
import subprocess
import sys

import pytest
from torch.utils import backend_registration

from tests.support import ROOT


def test_whole_jobs_on_a_simulated_accelerator(tmp_path):
    if not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"):
        pytest.skip("this torch cannot simulate a device")
    subprocess.run([sys.executable, "-m", "tests.accelerator.jobs", tmp_path], cwd=ROOT, check=True)
    jobs = json.loads((tmp_path / "jobs.json").read_text())
    failures = [result for result in jobs.values() if "Traceback" in str(result)]
    assert not failures, "\n".join(failures)
    assert max(jobs[name] for name in ("default", "causal", "encoder_decoder")) < 0.01
    assert jobs["forked_search_with_critics"] == [None, None]
    assert (jobs["audit_of_an_export"], jobs["distillation"]) == (2, "sim")
    assert jobs["float64_is_refused"]
    assert jobs["scikit_learn"] == pytest.approx([1, 1])
    assert all(gap < 1e-4 for gap in jobs["estimators"].values()), jobs["estimators"]
    assert jobs["a_bad_step"] == [False, 3, [[1, "gradient"]]]
    assert sum(jobs["reads_in_a_step"].values()) == 1, jobs["reads_in_a_step"]
