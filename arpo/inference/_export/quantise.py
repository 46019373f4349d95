"""Stores an ONNX graph's matrices in 8 bits.

Only the weights are rounded. Rounding the activations too is faster, but their scale depends on the
other rows of a batch and on its padding, and a head magnifies that into other answers.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_BLOCK = 16  # values that share a scale
_MIN_VALUES = 1024  # a smaller matrix stays in float32
_LARGEST = 127  # the integer that a block's largest magnitude becomes


class _Rounded(NamedTuple):
    integers: NDArray[np.int8]
    scales: NDArray[np.float16]
    error: float


def quantise(graph: Any, kept: Sequence[NDArray[np.float32]]) -> None:
    """Replaces each large matrix of a `GraphProto` by integers and scales, unless it is `kept`.

    Standard operators multiply them out again, which a runtime does once, as it loads the graph.
    """
    from onnx import TensorProto, helper, numpy_helper

    restoring = []
    for initializer in list(graph.initializer):
        matrix = numpy_helper.to_array(initializer)
        if matrix.dtype != np.float32 or matrix.ndim != 2:
            continue
        if matrix.size < _MIN_VALUES or _is_among(matrix, kept):
            continue
        axes = [axis for axis in (0, 1) if matrix.shape[axis] % _BLOCK == 0]
        if not axes:
            continue
        # Some rows or columns are far larger than the rest, and blocks should lie along them.
        rounded = min((_rounded(matrix, axis) for axis in axes), key=lambda form: form.error)
        name = initializer.name
        shape = np.array(matrix.shape, np.int64)
        initializer.CopyFrom(numpy_helper.from_array(rounded.integers, f"{name}.int8"))
        graph.initializer.append(numpy_helper.from_array(rounded.scales, f"{name}.float16"))
        graph.initializer.append(numpy_helper.from_array(shape, f"{name}.shape"))
        restoring += [
            helper.make_node("Cast", [f"{name}.int8"], [f"{name}.steps"], to=TensorProto.FLOAT),
            helper.make_node("Cast", [f"{name}.float16"], [f"{name}.scales"], to=TensorProto.FLOAT),
            helper.make_node("Mul", [f"{name}.steps", f"{name}.scales"], [f"{name}.blocks"]),
            helper.make_node("Reshape", [f"{name}.blocks", f"{name}.shape"], [name]),
        ]
    for position, node in enumerate(restoring):  # a node comes before those that read it
        graph.node.insert(position, node)


def add_to_output(graph: Any, name: str, offset: NDArray[np.float32]) -> None:
    """Adds a constant to one output of a `GraphProto`. Nodes that read it get it as it was."""
    from onnx import helper, numpy_helper

    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [f"{name}.rounded" if value == name else value for value in names]
    graph.initializer.append(numpy_helper.from_array(offset, f"{name}.offset"))
    graph.node.append(helper.make_node("Add", [f"{name}.rounded", f"{name}.offset"], [name]))


def _rounded(matrix: NDArray[np.float32], axis: int) -> _Rounded:
    """Rounds the matrix in blocks that lie along `axis`, each with one scale."""
    rows, columns = matrix.shape
    blocks = matrix.reshape((-1, _BLOCK, columns) if axis == 0 else (rows, -1, _BLOCK))
    largest = np.abs(blocks).max(axis + 1, keepdims=True)
    # Rounded up, so that no scale is 0 and no integer is too large.
    scales = np.nextafter((largest / _LARGEST).astype(np.float16), np.float16(np.inf))
    steps = np.round(blocks / scales)
    return _Rounded(steps.astype(np.int8), scales, float(np.square(steps * scales - blocks).sum()))


def _is_among(matrix: NDArray[np.float32], others: Sequence[NDArray[np.float32]]) -> bool:
    """Returns whether one of `others` is the matrix, which the exporter may have transposed."""
    return any(np.array_equal(matrix, other) or np.array_equal(matrix.T, other) for other in others)
