"""Stores an ONNX graph's matrices in 8 bits.

Only the weights are rounded. Rounding the activations too is faster, but their scale depends on the
other rows of a batch and on its padding, and a head magnifies that into other answers.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_BLOCK = 32  # values that share a scale
_FEWEST_VALUES = 1024
_LARGEST = 127


def quantise(graph: Any, kept: Sequence[NDArray[np.float32]]) -> None:
    """Replaces each large matrix of a `GraphProto`, but those `kept`, by integers and scales.

    Standard operators multiply them out again, which a runtime does once, as it loads the graph.
    """
    from onnx import TensorProto, helper, numpy_helper

    restoring = []
    for initializer in list(graph.initializer):
        matrix = numpy_helper.to_array(initializer)
        if matrix.dtype != np.float32 or matrix.ndim != 2:
            continue
        if matrix.size < _FEWEST_VALUES or matrix.size % _BLOCK or _is_among(matrix, kept):
            continue
        blocks = matrix.reshape(-1, _BLOCK)
        scales = np.abs(blocks).max(1, keepdims=True) / _LARGEST
        integers = np.round(blocks / np.where(scales > 0, scales, 1)).astype(np.int8)
        name = initializer.name
        shape = np.array(matrix.shape, np.int64)
        initializer.CopyFrom(numpy_helper.from_array(integers, f"{name}.int8"))
        graph.initializer.append(numpy_helper.from_array(scales, f"{name}.scales"))
        graph.initializer.append(numpy_helper.from_array(shape, f"{name}.shape"))
        restoring += [
            helper.make_node("Cast", [f"{name}.int8"], [f"{name}.float"], to=TensorProto.FLOAT),
            helper.make_node("Mul", [f"{name}.float", f"{name}.scales"], [f"{name}.blocks"]),
            helper.make_node("Reshape", [f"{name}.blocks", f"{name}.shape"], [name]),
        ]
    for position, node in enumerate(restoring):  # a node comes before those that read it
        graph.node.insert(position, node)


def _is_among(matrix: NDArray[np.float32], others: Sequence[NDArray[np.float32]]) -> bool:
    """The exporter may have transposed it."""
    return any(np.array_equal(matrix, other) or np.array_equal(matrix.T, other) for other in others)
