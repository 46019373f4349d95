"""Compiles the launches of real calls to machine code for a GPU that need not be present."""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from arpo.kernels import _gpu, _triton
from arpo.kernels._spec import HsicOptions


def main(capability):
    def compile_launch(name, grid, *arguments, **constants):
        kernel = getattr(_triton, name)
        constants |= {"BLOCK": _gpu.BLOCK, "DEPTH": _gpu.DEPTH}
        signature = {}
        for parameter, value in zip(kernel.arg_names, arguments, strict=False):
            if isinstance(value, torch.Tensor):
                signature[parameter] = "*u1" if value.dtype == torch.bool else "*fp32"
            elif value == 1:  # as Triton's launcher does
                constants[parameter] = 1
            else:
                signature[parameter] = "i32"
        signature |= dict.fromkeys(constants, "constexpr")
        source = ASTSource(kernel, {name: signature[name] for name in kernel.arg_names}, constants)
        binary = triton.compile(
            source, target=GPUTarget("cuda", capability, 32), options=_gpu.TUNING
        )
        assert binary.asm["cubin"]
        print(name, binary.metadata.shared)

    _gpu._launch = compile_launch
    x, column = torch.randn(2, 100, 128), torch.randn(2, 100, 1)
    hsic, distances = _gpu.hsic.__wrapped__, _gpu.distances.__wrapped__
    hsic(x, x, 1.0, 1.0, None, HsicOptions("rbf", "laplace", False, False), [True] * 4)
    hsic(
        x[0], column[0], 1.0, 1.0, None, HsicOptions("imq", "label", True, True), [True, False] * 2
    )
    hsic(x, x, 1.0, 1.0, None, HsicOptions("linear", "distance", False, False), [False] * 4)
    out = distances(x, None, False)
    distances(x, x, True)
    _gpu.distances_backward.__wrapped__(out, out, x, x, False, [True, False])
