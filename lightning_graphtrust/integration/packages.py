"""Lightning comes as ``lightning.pytorch`` and as ``pytorch_lightning``, and neither knows the other's classes."""

import importlib
import inspect
import pkgutil
import sys
from functools import cache
from typing import Any

import lightning.pytorch
from typing_extensions import Self

# Only the user imports the second, since that would send the first one's messages to another logger.
_NAMES = ("lightning.pytorch", "pytorch_lightning")
_resolve = cache(pkgutil.resolve_name)


class Callback(lightning.pytorch.Callback):
    """A callback that the Trainers of both packages accept."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if Callback.__bases__ != (bases := classes("Callback")):
            Callback.__bases__ = bases
        return super().__new__(cls)


def package_of(instance: object) -> Any:
    """The package that a module, DataModule, Trainer or logger was made with."""
    roots = (kind.__module__.partition(".")[0] for kind in type(instance).__mro__)
    return sys.modules[_NAMES[_NAMES[1] in roots]]


def class_for(instance: object, name: str) -> Any:
    """The class of this name, such as ``plugins.environments.LightningEnvironment``, in the instance's package."""
    return _resolve(f"{package_of(instance).__name__}.{name}")


def is_a(instance: object, *names: str) -> bool:
    """``isinstance`` for classes of either package, named by their path within it.

    >>> is_a(lightning.pytorch.callbacks.ModelCheckpoint(), "callbacks.Checkpoint")
    True
    """
    return any(isinstance(instance, classes(name)) for name in names)


def classes(name: str) -> tuple[Any, ...]:
    """The class of this name in each package that has been imported."""
    return tuple(_resolve(f"{package}.{name}") for package in _NAMES if package in sys.modules)


def join_package(module: lightning.pytorch.LightningModule, like: object) -> None:
    """Make a module of ours acceptable to the Trainers of the package that ``like`` was made with."""
    if package_of(like) is not package_of(module):
        kind: Any = type(module)
        module.__class__ = _twin(kind)


@cache
def _twin(kind: type) -> Any:
    """A subclass that is a LightningModule of both packages."""
    ours, theirs = classes("LightningModule")
    inherited = (name for name in dir(ours) if getattr(kind, name) is getattr(ours, name) and name[0] != "_")
    hooks = {
        name: _InheritedHook(name)
        for name in inherited
        if inspect.isfunction(inspect.getattr_static(theirs, name, None))
    }

    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:  # The class has no name to be imported by.
        return _new_twin, (kind,), self.__getstate__()

    return type(kind.__name__, (kind, theirs), hooks | {"__reduce_ex__": reduce, "__module__": kind.__module__})


class _InheritedHook:
    """That of the Trainer's own package, which tells an overridden hook from its own by comparing their code."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, module: Any, kind: type) -> Any:
        package = package_of(vars(module).get("_trainer") if module is not None else None)
        return getattr(package.LightningModule, self._name).__get__(module, kind)


def _new_twin(kind: type) -> Any:
    importlib.import_module(_NAMES[1])
    return object.__new__(_twin(kind))


def is_overridden(hook: str, instance: object) -> bool:
    """Whether a module or DataModule has a hook of its own."""
    return bool(package_of(instance).utilities.model_helpers.is_overridden(hook, instance))
