"""What a module's functions and helpers have captured: finding it, and copying it, which ``deepcopy`` does not."""

import copy
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

import numpy as np
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)

_STATE = (nn.Module, Tensor, np.ndarray, list, tuple, dict, set, partial)
_OURS = {"lightning_graphtrust", "opacus"}
_LIBRARIES = _OURS | {"torch", "torch_geometric", "torchmetrics", "lightning", "pytorch_lightning", "lightning_fabric"}
_LIBRARIES |= sys.stdlib_module_names - {"builtins", "types", "argparse", "abc", "typing", "collections", "__main__"}


def deep_copy(module: Module, held: Iterable[Any], memo: dict[int, Any]) -> Module:
    """Copy a module together with the closures and default arguments of its functions.

    Args:
        module: What to copy.
        held: All that is reached from its layers.
        memo: Copies that are ready, by the id of their original.
    """
    functions = [each for each in held if isinstance(each, FunctionType) and not _is_global(each)]
    for function in functions:  # Their cells are filled last, since they may lead back to the module.
        cells = tuple(memo.setdefault(id(cell), CellType()) for cell in function.__closure__ or ())
        memo[id(function)] = FunctionType(function.__code__, function.__globals__, function.__name__, None, cells)
    copied = copy.deepcopy(module, memo)

    def own(value: Any) -> Any:
        value = _uncompiled(value)
        if isinstance(value, MethodType):
            return MethodType(own(value.__func__), own(value.__self__))
        return copy.deepcopy(value, memo) if isinstance(value, _STATE) else memo.get(id(value), value)

    for function in functions:
        twin = memo[id(function)]
        vars(twin).update({name: own(value) for name, value in vars(function).items()})
        twin.__defaults__ = function.__defaults__ and tuple(map(own, function.__defaults__))
        twin.__kwdefaults__ = {name: own(value) for name, value in (function.__kwdefaults__ or {}).items()}
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # An empty cell.
                memo[id(cell)].cell_contents = own(cell.cell_contents)
    for layer in (layer for layer in module.modules() if id(layer) in memo):
        state = vars(memo[id(layer)])
        for name, value in vars(layer).items():
            # deepcopy rebinds a method but keeps its function, and keeps a compiled one whole.
            if state.get(name) is value if isinstance(value, FunctionType) else _has_copied_function(value, memo):
                state[name] = own(value)
    return copied


def reached(value: Any, seen: dict[int, Any]) -> Iterator[Any]:
    """The value, and all that lies in it: in containers, partials, closures, defaults and objects of the user's own.

    Args:
        value: Where to start.
        seen: What is passed over, by id. It grows.
    """
    pending = [value]
    while pending:
        if not isinstance(value := _uncompiled(pending.pop()), str | int | float | None) and id(value) not in seen:
            seen[id(value)] = value
            yield value
            pending += _inside(value)


def _inside(value: Any) -> Iterable[Any]:
    if isinstance(value, dict | list | tuple | set):
        return value.values() if isinstance(value, dict) else value
    if isinstance(value, partial):
        return () if _package(value.func) in _OURS else (value.func, value.args, value.keywords)
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, FunctionType):
        if _is_global(value) or _package(value) in _OURS:
            return ()
        cells = [cell for cell in value.__closure__ or () if cell != CellType()]
        return value.__defaults__, value.__kwdefaults__, *(cell.cell_contents for cell in cells)
    is_own = not isinstance(value, type | ModuleType) and _LIBRARIES.isdisjoint(map(_package, type(value).__mro__))
    return getattr(value, "__dict__", {}).values() if is_own or isinstance(value, nn.Module) else ()


def _package(value: Any) -> str:
    return (getattr(value, "__module__", None) or "").partition(".")[0]


def _has_copied_function(value: Any, memo: dict[int, Any]) -> bool:
    return isinstance(value, MethodType) and id(value.__func__) in memo


def _is_global(function: FunctionType) -> bool:
    """Whether pickle would find it by its name. A copy of it could no longer be sent to another process."""
    owner: Any = sys.modules.get(function.__module__)
    for name in function.__qualname__.split("."):
        owner = getattr(owner, name, None)
    return owner is function


def _uncompiled(value: Any) -> Any:
    while isinstance(value, FunctionType) and "_torchdynamo_orig_callable" in vars(value):
        if vars(value).get("_torchdynamo_wrapper_id", id(value)) != id(value):  # functools.wraps copied the mark.
            break
        value = vars(value)["_torchdynamo_orig_callable"]
    return value
