"""What in a loader's data, or in the way that a module reads it, would break a guarantee."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from torch import Tensor, nn
from torch_geometric.data import Data

from lightning_graphtrust.core.graph import from_graphs
from lightning_graphtrust.core.graph.checks import check_graph
from lightning_graphtrust.core.graph.copies import has_copies, repeats_items
from lightning_graphtrust.core.modules import tables_of
from lightning_graphtrust.core.provenance import Protects, collections_of, value_problems
from lightning_graphtrust.core.trial.splits import reads_row_numbers
from lightning_graphtrust.errors import Problems

if TYPE_CHECKING:
    from lightning_graphtrust.core.source import GraphSource

_TELLING_ROWS = 30  # With fewer nodes, a layer is too often as wide by chance.
_REPEATED = (
    "The training set holds the same graph several times, and the guarantee would cover only one copy. Weight the loss "
    "instead of oversampling or, if these are distinct records, give each a `graph_id`."
)


def source_problems(source: GraphSource, protects: Protects) -> list[str]:
    is_collection = source.level == "graph"
    problems = Problems(source.provenance.problems(protects, whole_graphs=is_collection))
    if is_collection and protects == "records":
        repeats = repeats_items(getattr(source.loader, "dataset", None)) or has_copies(source.items)
        problems.require(not repeats, _REPEATED)
    with problems.collect():
        graph = from_graphs(source.items) if is_collection and len(source.items) > 1 else source.graph
        problems.extend(value_problems(check_graph(graph), protects))
        # A statistic over the whole graph leaves its exact traces only there, and not in a part.
        if (whole := source.provenance.whole) is not None and whole.num_nodes > graph.num_nodes:
            problems.extend(value_problems(whole, protects))
        for features in _larger_collections(source) if is_collection and protects != "edges" else ():
            problems.extend(value_problems(from_graphs(features), protects))
        if protects == "records" and not is_collection and isinstance(source.module, nn.Module):
            problems.extend(_row_problems(source))
    return problems.messages


def _larger_collections(source: GraphSource) -> Iterator[list[Data]]:
    """The features of those from which the loader's graphs were selected."""
    for graphs in source.provenance.collections or collections_of(source.loader):
        features = [Data(x=x) for each in graphs if isinstance(x := getattr(each, "x", None), Tensor) and len(x)]
        if len(features) > len(source.items):
            yield features


def _row_problems(source: GraphSource) -> Iterator[str]:
    """The ways in which a module reaches a node by its row, and so past every cut."""
    graphs = [source.graph, source.provenance.whole or source.graph]
    sizes = {graph.num_nodes for graph in graphs} | {store.num_nodes for store in source.items[0].node_stores}
    is_ours = hasattr(source.module, "member_predictors") or hasattr(getattr(source.module, "net", None), "solve")
    for name in () if is_ours else tables_of(source.module, {size for size in sizes if size >= _TELLING_ROWS}):
        yield (
            f"The module holds `{name}`, with one row for each node, which no cut or request would reach. Make it "
            "an attribute of the graph, and read it from the batch."
        )
    if reads_row_numbers(source.lasting(source.graph), source.module):
        yield (
            "The training step reads `n_id`, a row number, which one node more or less would shift for all later ones. "
            "Do without it, or give the graph lasting numbers in an `n_id` of its own."
        )
