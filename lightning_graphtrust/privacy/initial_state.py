"""Noticing what hooks do to a module around its private steps."""

import math
from collections.abc import Iterator
from numbers import Real
from typing import Any

from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from lightning_graphtrust.core.hashing import digest
from lightning_graphtrust.core.modules import attributes, held_tensors, is_blank, scalar_settings
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.errors import require
from lightning_graphtrust.privacy.pretraining import trained_parameter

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

    def doubts(self) -> Iterator[str]:
        """Why the weights that training starts from may depend on the data."""
        now = _digests(dict(self._module.named_parameters()))
        yield from constant_doubts(self._module)
        if trained := self._trained or trained_parameter(self._module, by_writes=False):
            yield (
                f"`{trained}` has been trained or loaded before, and ε would not cover what it has learnt. Start from "
                f"a new module, or resume a private run with ckpt_path. {DECLARE}"
            )
        elif changed := [name for name, then in self._parameters.items() if now.get(name) != then]:
            yield f"A hook has changed `{changed[0]}`, and hooks can see the data. Set it in __init__. {DECLARE}"

    def new_numbers(self, public: int) -> list[str]:
        """The attributes that hooks have set to other numbers than this one."""
        now = _numbers(self._module)
        return [name for name, value in now.items() if value not in (self._numbers.get(name), [public])]

    def check_step(self) -> None:
        self._refuse_new(_digests(dict(self._module.named_buffers())))

    def behaviour_changed(self) -> bool:
        """Whether anything that could alter the training step differs from the last call."""
        module = self._module
        behaviour = (
            scalar_settings(module),
            [(name, parameter.requires_grad) for name, parameter in module.named_parameters()],
            [(name, id(layer)) for name, layer in module.named_modules()],
            [(name, id(value)) for name, value in attributes(module) if callable(value) and name[0] != "_"],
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


def _numbers(module: nn.Module) -> dict[str, list[Any]]:
    """The module's own public numbers and lists of them, without those from which counters and records start."""
    found = {name: value if isinstance(value, list | tuple) else [value] for name, value in vars(module).items()}
    return {
        name: numbers
        for name, values in found.items()
        if name[0] != "_" and (numbers := [v for v in values if isinstance(v, Real) and _is_telling(float(v))])
    }


def _is_telling(number: float) -> bool:
    return math.isfinite(number) and number not in (-1, 0, 1)
