"""The untrained module that every shard starts from. Whatever survives in it would survive every request."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn.aggr import DegreeScalerAggregation

from lightning_graphtrust.core.modules import attributes, clone, is_blank, scalar_settings
from lightning_graphtrust.core.seeding import seeded
from lightning_graphtrust.errors import require
from lightning_graphtrust.unlearning.initialisation import DECLARE, Constructed, initialise, tensors_of

_COMPARED = 20_000
_FALSE_ALARM = 1e-14  # For each parameter.


def check_untrained(module: nn.Module, constructed: Constructed, trained: bool = False) -> None:
    """Refuse state that a shard's fresh start would keep, and weights that it would silently throw away."""
    require(not trained, f"This module has been trained, but every shard must start afresh. Pass a new one. {DECLARE}")
    for name, value in (*attributes(module), *module.named_modules()):
        require(
            not isinstance(value, np.ndarray | DegreeScalerAggregation),
            f"`{name}` holds values that no reset renews, such as class weights or degrees, and they would outlive "
            f"every request. {DECLARE}",
        )
    own, poisoned = tensors_of(module), clone(module)
    shared = {name for name, tensor in tensors_of(poisoned).items() if tensor is own.get(name)}
    with torch.no_grad():
        for tensor in (tensor for name, tensor in tensors_of(poisoned).items() if name not in shared):
            tensor.copy_(torch.full_like(tensor, torch.nan) if tensor.is_floating_point() else tensor.logical_not())
    first, second = _fresh(poisoned, constructed, seed=0), _fresh(clone(module), constructed, seed=1)

    for name, tensor in own.items():
        kept = first[name].isnan().any() if tensor.is_floating_point() else not torch.equal(first[name], second[name])
        require(
            not (kept or name in shared) or is_blank(tensor),
            f"No reset_parameters() method sets `{name}`, so its present values would outlive every request. "
            f"Give its layer such a method. {DECLARE}",
        )
        same_for_every_seed = torch.equal(first[name], second[name])
        frozen = isinstance(tensor, nn.Parameter) and not tensor.requires_grad and not same_for_every_seed
        require(not frozen and (not same_for_every_seed or torch.equal(tensor, first[name])), _not_fresh(name))


def check_drawn_alike(module: nn.Module, constructed: Constructed) -> None:
    """Refuse random weights that are plainly spread otherwise than a shard's will be, by Kolmogorov and Smirnov."""
    fresh = _fresh(clone(module), constructed, seed=0)
    for name, parameter in module.named_parameters():
        own, other = (each.detach().flatten()[:_COMPARED].float().sort().values for each in (parameter, fresh[name]))
        gaps = torch.searchsorted(own, own, right=True) - torch.searchsorted(other, own, right=True)
        require((gaps**2 <= len(own) * -math.log(_FALSE_ALARM / 2)).all(), _not_fresh(name))


def _fresh(module: nn.Module, constructed: Constructed, seed: int) -> dict[str, Tensor]:
    with seeded(seed, torch.device("cpu")):
        initialise(module, constructed)
    return tensors_of(module)


def _not_fresh(name: str) -> str:
    return (
        f"`{name}` is trained, frozen or specially initialised, but every shard must start afresh. Pass a new module "
        "that is initialised in reset_parameters(), or in an __init__ that calls save_hyperparameters(). " + DECLARE
    )


def describe(module: nn.Module) -> dict[str, Any]:
    """Enough to notice that a store is opened with another module than it was fitted with."""
    hparams = getattr(module, "hparams", {})
    numbers = {f"hparams.{name}": list(value) for name, value in hparams.items() if _is_list_of_numbers(value)}
    return {
        "class": type(module).__name__,
        "shapes": {name: list(getattr(value, "shape", ())) for name, value in module.state_dict().items()},
        "settings": {name: repr(value) for name, value in (scalar_settings(module) | numbers).items()},
        "unset": [f"hparams.{name}" for name, value in hparams.items() if value is None],
        # Only torch's own, since other libraries may rename theirs.
        "layers": {
            n: type(m).__name__ for n, m in module.named_modules() if type(m).__module__.startswith("torch.nn.")
        },
    }


def check_same(module: nn.Module, fitted: dict[str, Any]) -> None:
    """Settings that only one side has are let through, since hooks and library versions add their own."""
    found = describe(module)
    pairs = [("its class", fitted["class"], found["class"])]
    pairs += [(f"`{n}`", fitted["shapes"].get(n), found["shapes"].get(n)) for n in fitted["shapes"] | found["shapes"]]
    for old, new in ((_settings(fitted), _settings(found)), (fitted.get("layers", {}), found["layers"])):
        pairs += [(f"`{name}`", then, new.get(name, then)) for name, then in old.items()]
    for what, then, now in pairs:
        require(
            then == now,
            f"The store was fitted with another module: {what} was {then}, and is now {now}. Build it with the "
            "arguments of the first fit.",
        )


def _settings(description: dict[str, Any]) -> dict[str, str]:
    return {**dict.fromkeys(description.get("unset", ()), repr(None)), **description["settings"]}


def _is_list_of_numbers(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(each, int | float) for each in value)
