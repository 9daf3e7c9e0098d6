"""Drawing a shard's first weights as the module's author meant them, without reading its present ones.

Layers are reset with ``reset_parameters()``. Where a class of the user's initialises a tensor otherwise in its
``__init__``, the class is built again, and that tensor is taken from the new instance.
"""

import inspect
import warnings
from contextlib import redirect_stdout
from typing import Any

import torch
from torch import Tensor, nn

from lightning_graphtrust.core.modules import clone, held_tensors, scalar_settings
from lightning_graphtrust.errors import require
from lightning_graphtrust.unlearning.draws import equal_draws

Constructed = list[tuple[str, list[str]]]  # Layers, children first, each with the tensors that its __init__ sets.

DECLARE = (
    "If it does not depend on this graph's data, pass independent_weights=True, and every shard will start from it."
)
_LIBRARIES = {"torch", "torch_geometric", "torchmetrics", "lightning", "pytorch_lightning", "lightning_graphtrust"}
_TRIAL_SIZES = (24, 40, 56, 88, 104, 136, 152, 184)


def initialise(module: nn.Module, constructed: Constructed) -> None:
    """Draw the weights from the global generator, in place."""
    _reset(module)
    for path, names in constructed:
        layer = module.get_submodule(path)
        drawn = _drawn_by_constructor(layer)
        require(drawn.keys() >= set(names), f"{type(layer).__name__} can no longer be built as at the first fit.")
        _assign(layer, {name: drawn[name] for name in names})


def find_constructed(module: nn.Module) -> Constructed:
    """The tensors that constructors set otherwise than a reset does. The module's present values play no part.

    Only random values and constant parameters are taken, and only if they come from no earlier tensor. Others may
    have been loaded, or computed from the data.
    """
    module, found = clone(module), []
    _assign(
        module, {name: torch.full_like(p, torch.nan) for name, p in module.named_parameters() if p.is_floating_point()}
    )
    with equal_draws(0):
        _reset(module)
    for path, layer in reversed(list(module.named_modules())):
        if type(layer).__init__.__module__.partition(".")[0] in _LIBRARIES:
            continue
        with equal_draws(0) as draws:
            first = _drawn_by_constructor(layer)
        now = tensors_of(layer)
        differing = [name for name, t in first.items() if not torch.equal(t, now[name]) and not t.isnan().any()]
        if not differing:
            continue
        with equal_draws(1):
            second = _drawn_by_constructor(layer)
        own = {}
        for name in differing:
            random = not torch.equal(first[name], second.get(name, first[name]))
            if random or isinstance(now[name], nn.Parameter):
                require(
                    draws.is_own(first[name]) and (random or _is_constant(first[name])),
                    f"{type(layer).__name__}.__init__ loads or computes the values of `{name}`, but every shard must "
                    f"start afresh. {DECLARE}",
                )
                own[name] = first[name]
        _assign(layer, own)
        found += [(path, list(own))] if own else []
    return found


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    return dict(module.named_parameters()) | held_tensors(module)


def _reset(module: nn.Module) -> None:
    """Children first, so that a parent's own initialisation has the last word."""
    for child in module.children():
        _reset(child)
    reset = getattr(module, "reset_parameters", None) or getattr(module, "_reset_parameters", None)
    if callable(reset):
        reset()


def _is_constant(tensor: Tensor) -> bool:
    return len(tensor.unique()) <= 1 or (tensor.dim() == 2 and torch.equal(tensor, torch.eye(*tensor.shape).to(tensor)))


def _assign(layer: nn.Module, values: dict[str, Tensor]) -> None:
    tensors = tensors_of(layer)
    with torch.no_grad():
        for name, value in values.items():
            tensors[name].copy_(value)


def _drawn_by_constructor(layer: nn.Module) -> dict[str, Tensor]:
    """The tensors of a new instance that have a counterpart in the layer. Empty if its arguments are not known."""
    try:
        with warnings.catch_warnings(), redirect_stdout(None):
            warnings.simplefilter("ignore")
            rebuilt = _rebuilt(layer)
    except Exception:  # The arguments were guessed wrongly. If that loses an initialisation, the template is refused.
        return {}
    own, kinds = tensors_of(layer), {path: type(each) for path, each in layer.named_modules()}
    return {
        name: tensor.detach().to(own[name])
        for name, tensor in tensors_of(rebuilt).items()
        if name in own
        and not nn.parameter.is_lazy(tensor)
        and tensor.shape == own[name].shape
        and type(rebuilt.get_submodule(path := name.rpartition(".")[0])) is kinds.get(path)
    }


def _rebuilt(layer: nn.Module) -> nn.Module:
    """Arguments are the hyper-parameters, or the attributes of the same name, or else sizes found by a trial."""
    hparams, build = dict(getattr(layer, "hparams", {})), type(layer)
    known, unknown = dict[str, Any](), dict[str, int | None]()
    for name, parameter in list(inspect.signature(build.__init__).parameters.items())[1:]:
        held = hparams.get(name, getattr(layer, name, parameter))
        if parameter.kind is parameter.VAR_KEYWORD:
            known = hparams | known
        elif isinstance(held, nn.Dropout):
            known[name] = held.p
        elif held is not parameter and not inspect.ismethod(held) and not isinstance(held, nn.Parameter):
            known[name] = held
        elif parameter.kind is not parameter.VAR_POSITIONAL and parameter.default is parameter.empty:
            unknown[name] = None
        elif type(parameter.default) is int and parameter.default > 8:  # A width, rather than a depth.
            unknown[name] = parameter.default

    def instance(sizes: dict[str, Any]) -> nn.Module:
        return build(**{n: clone(v) if isinstance(v, nn.Module) else v for n, v in known.items()}, **sizes)

    trial = {name: 0.5 if "drop" in name else size for name, size in zip(unknown, _TRIAL_SIZES, strict=False)}
    if trial:  # Each size shows where it went, and the layer tells what stands there.
        real = _numbers(layer)
        places = {value: real[place] for place, value in _numbers(instance(trial)).items() if place in real}
        trial = {name: places.get(value, unknown[name] or value) for name, value in trial.items()}
    return instance(trial)


def _numbers(layer: nn.Module) -> dict[Any, Any]:
    shapes = {name: tensor.shape for name, tensor in tensors_of(layer).items() if not nn.parameter.is_lazy(tensor)}
    return scalar_settings(layer) | {(name, axis): n for name, shape in shapes.items() for axis, n in enumerate(shape)}
