"""Copying a module, and finding what it holds besides its parameters."""

import random
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Data, Dataset
from torchmetrics import Metric

from lightning_graphtrust.core.closures import deep_copy, reached
from lightning_graphtrust.errors import GraphTrustError, require

Module = TypeVar("Module", bound=nn.Module)

_NOT_STATE = ("_parameters", "_buffers", "_modules", "_example_input_array")


def clone(module: Module, stand_ins: dict[int, Any] | None = None) -> Module:
    """A deep copy that shares no state with the module.

    Hooks and other functions on the layers get closures of their own, and compiled methods run uncompiled, since
    both would otherwise reach the original. Tensors that a past pass left behind lose their autograd history.
    ``stand_ins`` replace the objects with these ids.
    """
    held = list(reached([vars(layer) for layer in module.modules()], {}))
    memo: dict[int, Any] = {id(t): t.detach().clone() for t in held if isinstance(t, Tensor) and not t.is_leaf}
    state = random.getstate()
    # PyG's Sequential names its generated code with `random`. Under a seed, two models would share one forward.
    random.seed()
    try:
        with torch.random.fork_rng([]):  # Older PyG draws weights for the layers that it copies.
            return deep_copy(module, held, memo | (stand_ins or {}))
    except Exception as error:
        raise GraphTrustError(
            f"{type(module).__name__} cannot be copied ({error}). Keep open files, locks and connections out of it."
        ) from error
    finally:
        random.setstate(state)


def perturbed(module: Module) -> Module:
    """A copy with noise on its weights. Those that start at zero would hide what they later let through."""
    module = clone(module)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    return module


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Eval mode, after which each layer is back in the mode that it had."""
    modes = {layer: layer.training for layer in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for layer, training in modes.items():
            layer.training = training


@contextmanager
def patched(owner: object, /, **values: Any) -> Iterator[None]:
    """Inside, the object has these attributes, in front of its methods and whatever its ``__setattr__`` would do."""
    saved = {name: vars(owner)[name] for name in values if name in vars(owner)}
    vars(owner).update(values)
    try:
        yield
    finally:
        for name in values:
            vars(owner).pop(name, None)
        vars(owner).update(saved)


def attributes(module: nn.Module) -> Iterator[tuple[str, Any]]:
    """Every buffer and plain attribute of the layers, and the items of containers, by dotted name. Not of metrics.

    Tensors and arrays are found however deep they lie, also in a closure, a partial or a helper object.
    """
    seen: dict[int, Any] = {id(each): each for each in (*module.modules(), *module.parameters())}
    for prefix, layer in module.named_modules():
        for name, value in () if isinstance(layer, Metric) else {**vars(layer), **layer._buffers}.items():
            if name not in _NOT_STATE:
                items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
                near = {id(item): item for item in (value, *items)}
                far = (e for e in reached(value, seen) if isinstance(e, Tensor | np.ndarray) and id(e) not in near)
                yield from ((f"{prefix}.{name}".lstrip("."), item) for item in (value, *items, *far))


def held_tensors(module: nn.Module) -> dict[str, Tensor]:
    """Buffers, and the tensors and numeric arrays among the attributes."""
    found: dict[str, Tensor] = {}
    for name, value in attributes(module):
        if isinstance(value, np.ndarray) and value.dtype.kind in "fiu":
            value = torch.tensor(value.tolist())
        if isinstance(value, Tensor):
            found[name if name not in found else f"{name}[{len(found)}]"] = value
    return found


def is_blank(tensor: Tensor) -> bool:
    """All zeros or all ones, as initial values are and statistics of data are not."""
    return not tensor.any() or bool((tensor == 1).all())


def scalar_settings(module: nn.Module) -> dict[str, Any]:
    """The public numbers, flags and names on each layer, and the module's hyper-parameters."""
    found = {f"hparams.{name}": value for name, value in getattr(module, "hparams", {}).items() if name[0] != "_"}
    for prefix, layer in module.named_modules():
        if not isinstance(layer, Metric):
            public = {name: value for name, value in vars(layer).items() if name[0] != "_" and name != "training"}
            found |= {f"{prefix}.{name}".lstrip("."): value for name, value in public.items()}
    return {name: value for name, value in found.items() if isinstance(value, str | int | float)}


def tables_of(module: nn.Module, sizes: Collection[int]) -> list[str]:
    """The names of the values that it holds and does not train, with as many rows as one of the sizes."""
    frozen = {name: p for name, p in module.named_parameters() if not p.requires_grad and not nn.parameter.is_lazy(p)}
    held = {name: value for name, value in (held_tensors(module) | frozen).items() if not nn.parameter.is_lazy(value)}
    dense = {name: value for name, value in held.items() if value.dim() and value.layout == torch.strided}
    return [name for name, value in dense.items() if len(value) in sizes and not is_blank(value)]


def refuse_hidden_graph(module: nn.Module, num_nodes: int | None, consequence: str) -> None:
    """Refuse a module that caches a graph or keeps its own, and so ignores changes to the one it is handed."""
    for name, layer in module.named_modules():
        require(
            getattr(layer, "cached", False) is not True,
            f"Layer `{name}` has cached=True, so it reuses the first graph that it sees and {consequence}. "
            "Build it with cached=False.",
        )
    frozen = [(name, p) for name, p in module.named_parameters() if not p.requires_grad and "weight" not in name]
    for name, value in (*attributes(module), *frozen):
        adjacency = isinstance(value, Tensor) and (
            value.layout != torch.strided
            or value.shape == (num_nodes, num_nodes)
            or (value.dtype == torch.long and value.dim() == 2 and len(value) == 2)
        )
        require(
            not adjacency and not isinstance(value, Data | Dataset),
            f"The module keeps a graph of its own in `{name}`, so {consequence}. "
            "Move it to a loader or DataModule, and read the graph from the batch.",
        )
