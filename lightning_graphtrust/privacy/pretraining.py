"""Recognising weights that were trained or loaded, by what no initialisation leaves behind."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch_geometric.nn import Linear

from lightning_graphtrust.core.modules import clone
from lightning_graphtrust.core.seeding import seeded

_MOST_INITIAL_WRITES = 32
_ENOUGH_VALUES = 500
_BLOCK = 2**22
_SHUFFLES, _MARGIN = 300, 0.8  # Fresh weights would have to beat so many shuffles, each by a fifth.


def trained_parameter(module: nn.Module, *, by_writes: bool = True) -> str | None:
    """The name of a parameter that shows signs of training, or None. Finding none proves nothing.

    Args:
        module: It is not changed.
        by_writes: Also judge by how often torch has seen each tensor written, which DDP's broadcast adds to.

    Example:
        >>> layer = nn.Linear(4, 3)
        >>> trained_parameter(layer), layer.load_state_dict(layer.state_dict()) and trained_parameter(layer)
        (None, 'bias')
    """
    own = {name: p for name, p in module.named_parameters() if not is_lazy(p)}
    for name, parameter in own.items():
        if parameter.grad is not None or (by_writes and parameter._version > _MOST_INITIAL_WRITES):
            return name
    reset = _reset(module)
    for name, parameter in own.items():
        values, (path, _, role) = parameter.detach().cpu().double(), name.rpartition(".")
        if not _varies(values):
            continue
        if name in reset and not _varies(reset[name]):
            return name
        if isinstance(layer := module.get_submodule(path), nn.Linear | Linear) and not is_lazy(layer.weight):
            # Other initialisations leave a bias as it is, or make it constant.
            outside = role == "bias" and values.abs().max() > 1.01 / math.sqrt(layer.weight.size(1))
            rewritten = role == "bias" and by_writes and parameter._version > _initial_writes(module, path)
            if outside or rewritten or (role == "weight" and not _is_uniform_or_normal(values.flatten())):
                return name
    return None


def fits_data(module: nn.Module, loss: Callable[[nn.Module], float]) -> bool:
    """Whether the loss is far lower than with each parameter's entries shuffled, which to fresh weights does nothing.

    Args:
        module: It is not changed.
        loss: On a sample of the training data.
    """
    copy = clone(module).eval()
    shuffled = [parameter for parameter in copy.parameters() if len(parameter.unique()) > 2]
    with seeded(0, next(copy.parameters()).device), torch.no_grad():
        own = loss(copy)
        for _ in range(_SHUFFLES):
            for parameter in shuffled:
                parameter.copy_(parameter.flatten()[torch.randperm(parameter.numel())].view_as(parameter))
            if not 0 <= own < _MARGIN * loss(copy):
                return False
    return True


def copied_rows(module: nn.Module, x: Tensor) -> str | None:
    """The name of a parameter that holds one of the rows of ``x``, as prototypes drawn from the data do."""
    matrices = {name: p.detach().cpu() for name, p in module.named_parameters() if p.dim() > 1 and x.dim() == 2}
    direction = torch.rand(x.size(-1), generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    blocks = [x] if x.is_sparse else x.split(max(1, _BLOCK // max(1, x.size(-1))))
    known = torch.cat([block.cpu().double() @ direction for block in blocks]).sort().values if matrices else direction
    for name, matrix in matrices.items():
        for rows in (each.flatten(0, -2) for each in (matrix, matrix.mT) if each.size(-1) == x.size(1)):
            own = rows[rows.count_nonzero(1) > 1].double() @ direction
            margin = 1e-14 * own.abs()
            if (torch.searchsorted(known, own - margin) < torch.searchsorted(known, own + margin, right=True)).any():
                return name
    return None


def _reset(module: nn.Module) -> dict[str, Tensor]:
    """The parameters of a copy whose layers have been reset, children first."""
    with seeded(0, torch.device("cpu")), torch.no_grad():
        copy = clone(module).cpu()
        for layer in reversed(list(copy.modules())):
            if hasattr(layer, "reset_parameters") and not any(map(is_lazy, layer.parameters())):
                layer.reset_parameters()  # type: ignore[operator]
    return dict(copy.named_parameters())


def _varies(values: Tensor) -> bool:
    return bool(values.numel()) and bool(values.min() < values.max())


def _initial_writes(module: nn.Module, path: str) -> int:
    """PyG's initialisation does not count as a write. torch's does, and an enclosing layer may repeat it."""
    if isinstance(module.get_submodule(path), Linear):
        return 0
    parts = path.split(".") if path else []
    enclosing = (module.get_submodule(".".join(parts[:depth])) for depth in range(len(parts)))
    return _MOST_INITIAL_WRITES if any(hasattr(layer, "reset_parameters") for layer in enclosing) else 1


def _is_uniform_or_normal(values: Tensor) -> bool:
    """The margins are at least eight standard errors, and let orthogonal and truncated normal draws pass."""
    count = len(values)
    if count < _ENOUGH_VALUES or len(values.unique()) <= 2:
        return True
    scores = ((values - values.mean()) / values.std()).sort().values
    gap = (torch.special.ndtr(scores) - torch.linspace(0, 1, count)).abs().max()
    return bool(scores.abs().max() < math.sqrt(3) + 12 / math.sqrt(count) or gap < 0.03 + 3 / math.sqrt(count))
