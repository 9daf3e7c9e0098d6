"""Swapping the layers that normalise over a batch for ones that normalise each row."""

from torch import nn
from torch_geometric.nn import BatchNorm


def replace_batch_norms(module: nn.Module) -> None:
    """Put a new ``LayerNorm`` in the place of each ``BatchNorm1d`` and of each of PyG's ``BatchNorm``.

    Call it yourself on a module into which you load such weights without ``DifferentialPrivacy``.

    >>> replace_batch_norms(net := nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4)))
    >>> type(net[1]).__name__
    'LayerNorm'
    """
    for name, child in list(module.named_children()):
        inner = child.module if isinstance(child, BatchNorm) else child
        if isinstance(inner, nn.BatchNorm1d):
            layer = nn.LayerNorm(inner.num_features, inner.eps, elementwise_affine=inner.affine)
            setattr(module, name, layer.to(inner.weight) if inner.affine else layer)
        else:
            replace_batch_norms(child)
