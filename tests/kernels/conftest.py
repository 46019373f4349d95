"""Runs each test on every back end. These tests need only torch, Triton and pytest."""

import importlib.util

import pytest
import torch

from arpo.kernels import _cpu, _dispatch, _gpu, _tiled

HAS_GPU = torch.cuda.is_available()
BACK_ENDS = ["avx512", "avx2", "portable", "torch", "triton"]
if HAS_GPU:
    BACK_ENDS.append("torch-cuda")


def speed_up_the_interpreter(monkeypatch):
    """Triton patches its language again at each call within a kernel, for 40% of its time."""
    from triton.runtime import interpreter

    patch_language = interpreter._patch_lang
    launch = interpreter.GridExecutor.__call__
    patched_modules = set()

    def patch_once(function):
        if function.__module__ in patched_modules:
            return None
        patched_modules.add(function.__module__)
        return patch_language(function)

    def launch_afresh(*args, **kwargs):
        patched_modules.clear()
        return launch(*args, **kwargs)

    monkeypatch.setattr(interpreter, "_patch_lang", patch_once)
    monkeypatch.setattr(interpreter.GridExecutor, "__call__", launch_afresh)


@pytest.fixture(params=BACK_ENDS)
def device(request, monkeypatch):
    """Forces one back end, and gives the device that its tensors belong on."""
    name = request.param
    if name.startswith("torch"):
        monkeypatch.setattr(_dispatch, "forced", "torch")
        monkeypatch.setattr(_tiled, "TILE", 96)
        monkeypatch.setattr(_tiled, "STRIPE_PAIRS", 96 * 96)
    elif name == "triton":
        if not importlib.util.find_spec("triton"):
            pytest.skip("Triton is not installed")
        monkeypatch.setattr(_dispatch, "forced", "triton")
        monkeypatch.setattr(_gpu, "failed", False)
        if not HAS_GPU:
            speed_up_the_interpreter(monkeypatch)
    else:
        if name not in _cpu.INSTRUCTION_SETS:
            pytest.skip(f"{name} is not built, or this processor lacks it")
        monkeypatch.setattr(_dispatch, "forced", "cpu")
        monkeypatch.setattr(_cpu, "instruction_set", _cpu.INSTRUCTION_SETS.index(name))
    yield "cuda" if HAS_GPU and name in ("triton", "torch-cuda") else "cpu"
    assert not _gpu.failed, "the Triton kernels fell back to PyTorch"


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
