"""Copying the functions that a module holds, which ``copy.deepcopy`` shares with all that they have captured."""

import copy
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any, TypeVar

import numpy as np
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)

_STATE = (nn.Module, Tensor, np.ndarray, list, tuple, dict, set, partial)


def deep_copy(module: Module, held: Iterable[Any], memo: dict[int, Any]) -> Module:
    """Copy a module together with the closures and default arguments of its functions.

    Args:
        module: What to copy.
        held: The values on its layers, among which functions are looked for.
        memo: Copies that are ready, by the id of their original.
    """
    functions = _local_functions(held)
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


def _local_functions(values: Iterable[Any]) -> list[FunctionType]:
    """The local functions that are reached through containers and other functions."""
    pending, seen, found = list(values), dict[int, Any](), []
    while pending:
        value = _uncompiled(pending.pop())
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, dict | list | tuple | set):
            pending += value.values() if isinstance(value, dict) else value
        elif isinstance(value, partial):
            pending += [value.func, value.args, value.keywords]
        elif isinstance(value, MethodType):
            pending.append(value.__func__)
        elif isinstance(value, FunctionType) and not _is_global(value):
            found.append(value)
            pending += [value.__defaults__, value.__kwdefaults__]
            for cell in value.__closure__ or ():
                with suppress(ValueError):
                    pending.append(cell.cell_contents)
    return found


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
