"""Noticing what hooks do to a module around its private steps."""

import math
from argparse import Namespace
from collections.abc import Callable, Collection, Iterator, MutableMapping
from dataclasses import is_dataclass
from numbers import Real
from types import SimpleNamespace
from typing import Any

from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torchmetrics import Metric

from lightning_graphtrust.core.hashing import digest
from lightning_graphtrust.core.modules import held_tensors, is_blank, scalar_settings
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.errors import require
from lightning_graphtrust.privacy.pretraining import fits_data, trained_parameter

DECLARE = "If that does not come from the private data, pass independent_weights=True."


class InitialState:
    """Remembers a module as it was constructed. Hooks can see the whole graph, so what they store is suspect."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._held = set(_digests(held_tensors(module)).items())
        # A lazy layer initialises its other parameters again when it first runs.
        layers = [list(layer.parameters(recurse=False)) for layer in module.modules()]
        lazy = {parameter for own in layers if any(map(is_lazy, own)) for parameter in own}
        self._parameters = _digests({name: p for name, p in module.named_parameters() if p not in lazy})
        self._numbers = _numbers(module)
        self._behaviour: Any = None
        self._trained = trained_parameter(module)

    def follow(self, ranks: Ranks) -> None:
        """DDP copies the first rank's parameters and buffers to the others, and is no hook."""
        held, self._parameters = ranks.broadcast((self._held, self._parameters))
        self._held |= held

    def check_start(self, resumed: bool) -> None:
        held = _digests(held_tensors(self._module))
        if resumed:  # The checkpoint's buffers have passed this check in their own run.
            self._held |= set(_digests(dict(self._module.named_buffers())).items())
        self._refuse_new(held)

    def doubts(self, loss: Callable[[nn.Module], float] | None = None) -> Iterator[str]:
        """Why the weights that training starts from may depend on the data. ``loss`` is on a sample of it."""
        now = _digests(dict(self._module.named_parameters()))
        yield from constant_doubts(self._module)
        trained = self._trained or trained_parameter(self._module, by_writes=False)
        if trained or (loss and fits_data(self._module, loss)):
            yield (
                f"`{trained or type(self._module).__name__}` has been trained or loaded before, and ε would not cover "
                "what it has learnt. Start from a new module, or resume a private run with ckpt_path. " + DECLARE
            )
        elif changed := [name for name, then in self._parameters.items() if now.get(name) != then]:
            yield f"A hook has changed `{changed[0]}`, and hooks can see the data. Set it in __init__. {DECLARE}"

    def new_numbers(self, public: Collection[int]) -> list[tuple[str, Any]]:
        """Where hooks have put other numbers than the public ones: an attribute, and a key within it or None."""
        now = _numbers(self._module).items()
        return [place for place, new in now if new != self._numbers.get(place) and not set(new) <= set(public)]

    def check_step(self) -> None:
        self._refuse_new(_digests(dict(self._module.named_buffers())))

    def behaviour_changed(self) -> bool:
        """Whether anything that could alter the training step differs from the last call."""
        module = self._module
        behaviour = (
            scalar_settings(module),
            [(name, parameter.requires_grad) for name, parameter in module.named_parameters()],
            [(name, id(layer)) for name, layer in module.named_modules()],
            [(name, id(value)) for layer in module.modules() for name, value in _public_functions(layer)],
            _digests({name: value for name, value in vars(module).items() if isinstance(value, Tensor)}),
        )
        changed, self._behaviour = behaviour != self._behaviour, behaviour
        return bool(changed)

    def _refuse_new(self, digests: dict[str, str]) -> None:
        for name, value in digests.items():
            require(
                (name, value) in self._held,
                f"A hook has set `{name}`. Class weights, feature means and other statistics of the graph would reach "
                "the model without noise. Remove it or, if it is a public constant, set it in __init__.",
            )


def constant_doubts(module: nn.Module) -> Iterator[str]:
    held = (name for name in _digests(held_tensors(module)) if "_hparams_initial" not in name)  # Lightning's copy.
    if names := ", ".join(f"`{name}`" for name in held):
        yield (
            f"The module holds {names}. Class weights, feature means and other statistics of the data would reach the "
            f"model without noise. {DECLARE}"
        )


def _digests(tensors: dict[str, Tensor]) -> dict[str, str]:
    """Without lazy and blank tensors, and those left over from a forward pass."""
    return {
        name: digest({"": tensor.cpu().double()})  # The Trainer may convert the module.
        for name, tensor in tensors.items()
        if not is_lazy(tensor) and tensor.is_leaf and not is_blank(tensor.to_dense())
    }


def _public_functions(layer: nn.Module) -> Iterator[tuple[str, Any]]:
    """Those among its attributes, or in a list or dictionary there. A metric swaps its own as it runs."""
    for name, value in () if isinstance(layer, Metric) else vars(layer).items():
        if name[0] != "_":
            items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
            yield from ((name, item) for item in (value, *items) if callable(item))


def _numbers(module: nn.Module) -> dict[tuple[str, Any], list[Any]]:
    """The module's own numbers, by attribute and by key within it, without those from which counters start."""
    found: dict[tuple[str, Any], list[Any]] = {}
    for name, value in vars(module).items():
        if name != "_hparams_initial":  # Lightning's copy.
            found |= {(name, key): _telling(item) for key, item in (entries_of(value) or {None: value}).items()}
    return {place: numbers for place, numbers in found.items() if numbers}


def entries_of(value: Any) -> MutableMapping[Any, Any] | None:
    """Those of a dictionary or of a plain holder of settings."""
    if isinstance(value, Namespace | SimpleNamespace) or (is_dataclass(value) and hasattr(value, "__dict__")):
        return vars(value)
    return value if isinstance(value, MutableMapping) else None


def _telling(value: Any) -> list[Any]:
    if isinstance(value, Real):
        return [value] if math.isfinite(value) and value not in (-1, 0, 1) else []
    items = value if isinstance(value, list | tuple) else (entries_of(value) or {}).values()
    return [number for item in items for number in _telling(item)]
