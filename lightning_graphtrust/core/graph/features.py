"""What must work alike on dense features and on a sparse matrix of them."""

import torch
from torch import Tensor

from lightning_graphtrust.core.graph.container import Column, Graph

_CHUNK = 2**22  # Values.


def compact(x: Tensor) -> Tensor:
    """A matrix as a sparse one if under a tenth of it is set, and otherwise dense, whichever it was.

    >>> compact(torch.eye(20)).is_sparse, compact(torch.eye(2).to_sparse()).is_sparse
    (True, False)
    """
    if 10 * int((x.values() if x.is_sparse else x).count_nonzero()) >= x.numel():
        return x.to_dense()
    return _keep_values(x, x.values() != 0) if x.is_sparse else x.to_sparse()


def feature_columns(graph: Graph) -> dict[str, Tensor]:
    """``x`` and, in a heterogeneous graph, each type's ``x`` that is no matrix of floats and so stands apart."""
    return {
        name: graph.tensor(name) for name in graph.nodes if name == "x" or (graph.is_hetero and name.endswith(".x"))
    }


def cleared(graph: Graph, rows: Tensor) -> Graph:
    """With the features of these rows set to zero."""
    columns = feature_columns(graph) if len(rows) else {}
    for name, x in columns.items():
        columns[name] = _keep_values(x, ~torch.isin(x.indices()[0], rows)) if x.is_sparse else x.index_fill(0, rows, 0)
    return graph.with_nodes(**columns)


def differing_rows(old: dict[str, Column], new: dict[str, Column], size: int) -> Tensor:
    """``[size]``: whether a row has another value in a column of ``new`` than in ``old``, however slightly."""
    differs = torch.zeros(size, dtype=torch.bool)
    for name, after in new.items():
        before = old[name]
        if not isinstance(after, Tensor) or not isinstance(before, Tensor):
            lists = (each.tolist() if isinstance(each, Tensor) else each for each in (before, after))
            differs |= torch.tensor([one != other for one, other in zip(*lists, strict=True)], dtype=torch.bool)
        elif before.shape[1:].numel() != after.shape[1:].numel():
            differs[:] = True
        elif before.is_sparse or after.is_sparse:
            change = (before.to_sparse().double() - after.to_sparse().double()).coalesce()
            differs[change.indices()[0, change.values() != 0]] = True
        else:
            before, after = before.unsqueeze(-1).flatten(1), after.unsqueeze(-1).flatten(1)
            differs |= ((before != after) & ~(before.isnan() & after.isnan())).any(1)
    return differs


def hash_rows(x: Tensor) -> Tensor:
    """One int64 per row, on the CPU. It tells rows apart, but is no secret hash: a guess of the row can be tested.

    >>> torch.equal(hash_rows(torch.eye(3)), hash_rows(torch.eye(3).to_sparse()))
    True
    """
    x = x.detach().cpu()
    if x.is_sparse:
        rows, columns = x.indices()
        return rows.new_zeros(len(x)).index_add_(0, rows, _hash_values(x.values(), columns))
    x = x.unsqueeze(-1).flatten(1)
    if torch.jit.is_tracing() or torch.compiler.is_compiling():
        return _hash_values(x, torch.arange(x.size(1))).sum(1)
    return torch.cat([hash_rows(part.to_sparse()) for part in x.split(max(1, _CHUNK // max(1, x.size(1))))])


def _hash_values(values: Tensor, columns: Tensor) -> Tensor:
    mantissa, exponent = torch.frexp(values.float())
    mixed = (mantissa * 2**24).long() + exponent.long() * 2**25 + columns * 2**34
    for factor in (0x2545F4914F6CDD1D, 0x14057B7EF767814F):  # The products wrap around.
        mixed = (mixed ^ mixed >> 29) * factor
    return (mixed ^ mixed >> 32) * (values != 0)


def _keep_values(x: Tensor, kept: Tensor) -> Tensor:
    return torch.sparse_coo_tensor(
        x.indices()[:, kept], x.values()[kept], x.shape, is_coalesced=True, check_invariants=False
    )
