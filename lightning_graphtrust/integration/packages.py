"""Lightning comes as ``lightning.pytorch`` and as ``pytorch_lightning``, and neither knows the other's classes."""

import pkgutil
import sys
from functools import cache
from typing import Any

import lightning.pytorch
from typing_extensions import Self

# We never import the second: that would send the first one's messages to another logger.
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


def is_a(instance: object, *names: str) -> bool:
    """``isinstance`` for classes of either package, named by their path within it.

    >>> is_a(lightning.pytorch.callbacks.ModelCheckpoint(), "callbacks.Checkpoint")
    True
    """
    return any(isinstance(instance, classes(name)) for name in names)


def classes(name: str) -> tuple[Any, ...]:
    """The class of this name in each package that has been imported."""
    return tuple(_resolve(f"{package}.{name}") for package in _NAMES if package in sys.modules)


def is_overridden(hook: str, instance: object) -> bool:
    """Whether a module or DataModule has a hook of its own."""
    return bool(package_of(instance).utilities.model_helpers.is_overridden(hook, instance))
