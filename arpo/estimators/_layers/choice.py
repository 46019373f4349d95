"""Chooses the modules of a model whose outputs are compared."""

from collections import Counter
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from torch import nn

from arpo.errors import InputError, require, unknown

Selector = str | type[nn.Module]
Layers = Selector | Sequence[Selector]

# These are matched by exact type, since a subclass of `Sequential` is usually one block.
_STACKS = (nn.Sequential, nn.ModuleList)
# In evaluation mode, these return their input.
_PASS_THROUGH = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.Flatten, nn.Identity)


def as_selectors(layers: Layers | None) -> list[Selector]:
    """Returns the names, patterns and classes as a list. It is empty for the default layers."""
    if layers is None:
        return []
    selectors = [layers] if isinstance(layers, str | type | nn.Module) else list(layers)
    require(bool(selectors), "The list of layers is empty. Pass None for the default layers.")
    for selector in selectors:
        require(
            isinstance(selector, str | type),
            f"A layer is given by its name or its class, got a {type(selector).__name__} object.",
        )
    return selectors  # type: ignore[return-value]


def choose_layers(model: nn.Module, selectors: Sequence[Selector]) -> dict[str, nn.Module]:
    """Returns the selected modules by name. A module that has several names appears once."""
    chosen = [] if selectors else _default_layers(model)
    for selector in selectors:
        chosen += _select(model, selector)
    first_names: dict[nn.Module, str] = {}
    for name, module in chosen:
        first_names.setdefault(module, name)
    return {name: module for module, name in first_names.items()}


def _select(model: nn.Module, selector: Selector) -> list[tuple[str, nn.Module]]:
    modules = dict(model.named_modules(remove_duplicate=False))
    if isinstance(selector, type):
        names = [name for name, module in modules.items() if isinstance(module, selector)]
        require(bool(names), f"{type(model).__name__} has no {selector.__name__} layer.")
    else:
        names = [name for name in modules if _matches(name, selector)]
        if not names:
            depth = selector.count(".")
            known = [name for name in modules if name and name.count(".") == depth]
            raise InputError(f"{type(model).__name__}: {unknown('layer', selector, known)}")
    return [(name, modules[name]) for name in names]


def _matches(name: str, pattern: str) -> bool:
    """Returns whether the name fits a shell pattern, in which `*` does not cross a dot."""
    return name.count(".") == pattern.count(".") and fnmatchcase(name, pattern)


def _default_layers(model: nn.Module) -> list[tuple[str, nn.Module]]:
    """Returns the model's repeated blocks, and the modules that stand before and after them."""
    class_counts = Counter(type(module) for module in model.modules())

    def layers_in(parent: nn.Module, prefix: str) -> Iterator[tuple[str, nn.Module]]:
        for name, child in parent.named_children():
            is_block = type(parent) in _STACKS and class_counts[type(child)] > 1
            is_container = type(child) in (*_STACKS, nn.ModuleDict)
            holds_a_stack = any(type(module) in _STACKS for module in child.modules())
            if is_container or (holds_a_stack and not is_block):
                yield from layers_in(child, f"{prefix}{name}.")
            elif not isinstance(child, _PASS_THROUGH):
                yield prefix + name, child

    layers = [("", model)]
    while len(layers) == 1:  # look inside a wrapper, such as DataParallel
        name, module = layers[0]
        inner = list(layers_in(module, f"{name}." if name else ""))
        if not inner:
            break
        layers = inner
    return layers
