import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from arpo import load_student
from arpo.distill import open_captioner, open_pretrained, read_images
from arpo.errors import ExportError
from tests.cli.test_commands import arpo
from tests.distill.toys import COLOURS, SIZE
from tests.inference.exports import files_with, little_room
from tests.support import ROOT

SAVE = """
import sys
assert not {"arpo", "torch"} & sys.modules.keys()
np.save("logits.npy", logits)
"""


@pytest.mark.parametrize("kind", ["prompts", "resnet"])
def test_the_export_s_own_example_runs_without_arpo(
    tiny, backbones, pictures, tmp_path, tmp_path_factory, kind
):
    student = {
        "prompts": ["model.tuning=prompt", "model.prefix_length=2"],
        "resnet": [f"model.tower={backbones['resnet']}", "train.align_steps=5"],
    }
    folder = tmp_path / "student"
    images = read_images(pictures / "classes", size=SIZE)
    result = arpo(
        *("distill", "--source", pictures / "classes", "--model", tiny["siglip"]),
        *("--method", "tecoa", "--out", tmp_path / "run", "--export", folder, *student[kind]),
        *("train.steps=2", "adversary.steps=1", "evaluation.steps=1", "data.hold_out=red"),
    )
    assert result.exit_code == 0, result.output
    assert files_with(folder, tmp_path_factory.getbasetemp(), ROOT, sys.prefix) == []
    shutil.copy(images.paths[0], folder / "photo.png")
    (example,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    subprocess.run([sys.executable, "-c", example + SAVE], cwd=folder, check=True)
    expected = load_student(tmp_path / "run").classifier(sorted(COLOURS))(images.load([0]))
    logits = torch.from_numpy(np.load(folder / "logits.npy"))
    torch.testing.assert_close(logits, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", ["clip", "siglip", "captioner"])
def test_a_saved_student_holds_no_path_and_a_full_disk_leaves_nothing(
    tiny, captioners, tmp_path, kind
):
    if kind == "captioner":
        backbone = captioners["chat"]
        student = open_captioner(backbone).load()
    else:
        backbone = tiny[kind]
        student = open_pretrained(backbone).load()
    with pytest.raises(ExportError, match=r"Cannot write .*too large"), little_room(10_000):
        student.save_pretrained(tmp_path / "new" / "student")
    assert not (tmp_path / "new").exists()
    student.save_pretrained(tmp_path / "student")
    assert files_with(tmp_path / "student", backbone, ROOT, sys.prefix) == []
