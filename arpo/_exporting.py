"""Code that the exports of text and image models share. An export holds no local file path."""

import contextlib
import io
import logging
import os
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import nn

from arpo._patching import replaced
from arpo.errors import ExportError


def require_unused(folder: Path) -> None:
    """Raises `ExportError` unless the folder is new or empty."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise ExportError(f"{folder} is not empty. Choose another folder, or remove this one.")


@contextlib.contextmanager
def new_folder(folder: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a staging folder, which is renamed to `folder` when the block ends.

    If the block fails, nothing is left behind, not even the parent folders that were made for it.
    """
    target = Path(folder).expanduser()
    new_parents: list[Path] = []
    try:
        require_unused(target)
        new_parents = [parent for parent in target.parents if not parent.exists()]
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            staging = Path(scratch, "export")
            staging.mkdir()
            yield staging
            staging.replace(target)
    except OSError as error:
        raise ExportError(f"Cannot write {target}: {error.strerror or error}.") from error
    except Exception as error:
        # tokenizers has no error class: it raises a bare Exception with the system's message.
        is_from_tokenizers = type(error) is Exception and "os error" in str(error)
        if is_from_tokenizers or isinstance(error, SafetensorError):
            raise ExportError(f"Cannot write {target}: {error}.") from error
        raise
    finally:
        for parent in new_parents:
            # After a success this fails, as it should, since the parent holds the export.
            with contextlib.suppress(OSError):
                parent.rmdir()


def public_name(model: str) -> str:
    """Returns a model's name on the Hub, or only the last part of a local model's path."""
    path = Path(model)
    return path.name if path.is_absolute() else model


def trace_to_onnx(module: nn.Module, what: str, **options: Any) -> Any:
    """Traces a module quietly, and returns torch's `ONNXProgram` with no file paths in it.

    Args:
        module: The module to trace.
        what: What an error message calls the module.
        options: The keyword arguments of `torch.onnx.export`.
    """
    from onnxscript import ir

    with (
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stderr(io.StringIO()),
        replaced(logging.root.manager, "disable", logging.ERROR),
    ):
        try:
            program: Any = torch.onnx.export(module, dynamo=True, verbose=False, **options)
        except RuntimeError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise ExportError(f"torch cannot trace {what} to ONNX: {cause}") from error
    # The exporter attaches a Python stack trace, with its file names, to each node.
    for graph in (program.model.graph, *program.model.functions.values()):
        for node in ir.traversal.RecursiveGraphIterator(graph):
            node.metadata_props.clear()
            node.doc_string = None
    return program
