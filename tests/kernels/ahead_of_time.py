"""Compiles the launches of real calls to machine code for a GPU that need not be present.

`TRITON_INTERPRET=0 python -m tests.kernels.ahead_of_time 80` does so for every tile size.
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from arpo.kernels import _gpu, _launch
from arpo.kernels._spec import BY_MEDIAN, HsicOptions

_POINTERS = {torch.bool: "*u1", torch.int64: "*i64", torch.float32: "*fp32", torch.float64: "*fp64"}


def _compile(name, arguments, constants, sizes, capability):
    kernel = _launch.compiled(name)
    signature = {}
    constants = constants | {key: size for key, size in sizes.items() if key.isupper()}
    for parameter, value in zip(kernel.arg_names, arguments, strict=False):
        if isinstance(value, torch.Tensor):
            signature[parameter] = _POINTERS[value.dtype]
        elif isinstance(value, float):
            signature[parameter] = "fp32"
        elif value in (None, 1):  # as Triton's launcher does
            constants[parameter] = value
        else:
            signature[parameter] = "i32"
    signature |= dict.fromkeys(constants, "constexpr")
    source = ASTSource(kernel, {name: signature[name] for name in kernel.arg_names}, constants)
    options = {key: size for key, size in sizes.items() if key.islower()}
    binary = triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)
    assert binary.asm["cubin"]
    print(name, binary.metadata.shared, sizes, flush=True)


def main(capability, candidates=1):
    def compile_launch(name, grid, *arguments, work=0, **constants):
        for sizes in _launch.KERNELS[name].candidates[:candidates]:
            _compile(name, arguments, constants, sizes, capability)

    _gpu.launch = compile_launch
    x = torch.randn(2, 100, 128)
    column = torch.randn(100, 1)
    mask = torch.ones(100).bool()
    # Unwrapped, a failure raises instead of falling back on PyTorch.
    hsic = _gpu.hsic.__wrapped__
    distances = _gpu.distances.__wrapped__
    options = HsicOptions("rbf", "laplace", False, False)
    hsic(x, x, BY_MEDIAN, 1.0, None, options, [True, True, False, False])
    options = HsicOptions("imq", "label", True, True)
    hsic(x[0], column, BY_MEDIAN, 1.0, mask, options, [True, False] * 2)
    out = distances(x, None, False)
    _gpu.distances_backward.__wrapped__(out, out, x, None, False, [True, False])


if __name__ == "__main__":
    main(int(sys.argv[1]), candidates=None)
