"""The one graph that a store keeps: the training loader's data, with what it must know of the other stages."""

from collections.abc import Sized
from dataclasses import replace
from itertools import chain
from typing import Any

import torch
from torch.utils.data import Subset
from torch_geometric.data import Data, Dataset

from lightning_graphtrust.core.graph import Graph, from_graphs, stack
from lightning_graphtrust.core.graph.checks import check_graph
from lightning_graphtrust.core.graph.container import MASKS, PAIR, SPLITS
from lightning_graphtrust.core.graph.convert import require_cuttable
from lightning_graphtrust.core.hashing import digest, fingerprint
from lightning_graphtrust.core.source import GraphSource
from lightning_graphtrust.data import GraphCollectionDataModule
from lightning_graphtrust.errors import GraphTrustError, Problems, require
from lightning_graphtrust.integration.job import Job
from lightning_graphtrust.unlearning.inputs import HELD_OUT

Numbered = list[tuple[int, Data]]
_NO_VALIDATION = (
    "Validation steers this training, so each shard needs its share of the validation data, which was not found."
)


def graph_to_store(job: Job, validates: bool = False) -> Graph:
    """On the CPU. Our DataModules give all their data, which can then be forgotten too.

    Args:
        job: The fit.
        validates: Whether the validation data must be among it.
    """
    source, whole = job.source(), stores_whole(job)
    if source.level == "graph":
        return _collection({"train": _numbered(source), **_other_graphs(job, validates)}).to("cpu")
    graph = require_cuttable(source.lasting(source.whole if whole else source.graph)).to("cpu")
    if not validates:
        return graph
    if not whole and (validation := job.known_source("fit_validation")):
        Problems(validation.problems("records")).refuse()
        joined = _with_validation_pairs if graph.level == "edge" else _with_validation_nodes
        graph = joined(graph, require_cuttable(source.lasting(validation.graph)).to("cpu"))
    found = HELD_OUT in graph.edges or ("val_mask" in graph.nodes and graph.mask("val_mask").any())
    require(found, f"{_NO_VALIDATION} Give the graph a `val_mask`, and the Trainer a validation loader.")
    return graph


def stores_whole(job: Job) -> bool:
    """Whether the loaders are those of our DataModule, and so yield parts of its one graph."""
    return bool(getattr(job.datamodule, "serves_own_graph", False) and job.source().provenance.whole)


def _other_graphs(job: Job, validates: bool) -> dict[str, Numbered]:
    datamodule = job.datamodule
    if (
        isinstance(datamodule, GraphCollectionDataModule)
        and type(datamodule).train_dataloader is GraphCollectionDataModule.train_dataloader
    ):
        splits = {"val": datamodule.splits["val"], "test": datamodule.splits["test"], "rest": datamodule.graphs}
        others = {split: list(enumerate(graphs)) for split, graphs in splits.items()}
    else:
        validation = job.known_source("fit_validation") if validates else None
        others = {"val": _numbered(validation) if validation else []}
    require(others["val"] or not validates, f"{_NO_VALIDATION} Give the Trainer a validation loader.")
    return others


def _numbered(source: GraphSource) -> Numbered:
    """Each graph with its index in the data set from which the loader's was selected."""
    dataset = getattr(source.loader, "dataset", None)
    numbers: Any = range(len(source.items))
    if isinstance(dataset, Sized) and len(dataset) != len(numbers):
        sampler = source.loader.sampler
        numbers = sorted({int(number) % len(dataset) for number in getattr(sampler, "indices", sampler)})
    while isinstance(dataset, Subset | Dataset):
        indices = dataset.indices if isinstance(dataset, Subset) else dataset.indices()
        numbers, dataset = [int(indices[number]) for number in numbers], isinstance(dataset, Subset) and dataset.dataset
    return list(zip(numbers, source.items, strict=True))


def _collection(splits: dict[str, Numbered]) -> Graph:
    """Each graph's id is the ``node_id`` of its rows. A graph that two splits list is kept once, so none survives."""
    is_named = "graph_id" in splits["train"][0][1]
    identity = (lambda data: str(data.graph_id)) if is_named else fingerprint
    listed, seen, ids = dict[str, list[Data]](), set[str](), list[str]()
    for split, graphs in splits.items():
        new = [(number, data) for number, data in graphs if not seen or identity(data) not in seen]
        prefix = "" if set(ids).isdisjoint(str(number) for number, _ in new) else f"{split}:"  # Of another data set.
        listed[split], ids = [data for _, data in new], ids + [f"{prefix}{number}" for number, _ in new]
        seen.update(identity(data) for _, data in graphs)
    graph = check_graph(require_cuttable(from_graphs(list(chain(*listed.values())))))
    ids = graph.graph_ids if is_named else ids
    places = torch.arange(len(listed)).repeat_interleave(torch.tensor([len(each) for each in listed.values()]))
    owners = graph.units.cpu()
    masks = {f"{name}_mask": places[owners] == number for number, name in enumerate(listed) if name in SPLITS}
    require(
        masks.keys().isdisjoint(graph.nodes),
        "The graphs have one label each, but masks of nodes too. Delete the masks, and split by the loaders.",
    )
    return graph.with_nodes(node_id=[ids[owner] for owner in owners.tolist()], **masks)


def _with_validation_nodes(graph: Graph, validation: Graph) -> Graph:
    if "val_mask" not in validation.nodes:
        return graph
    if _same_nodes(graph, validation):
        return graph.with_nodes(val_mask=validation.mask("val_mask"))
    if "val_mask" in graph.nodes and graph.mask("val_mask").any():
        return graph
    is_plain = all("node_id" in each.nodes and "snapshot" not in each.nodes for each in (graph, validation))
    if not is_plain or graph.is_hetero or graph.nodes.keys() - MASKS != validation.nodes.keys() - MASKS:
        raise GraphTrustError(
            f"{_NO_VALIDATION} The validation loader holds another graph. Give both graphs `node_id` and the same "
            "attributes, or hand both loaders one graph with a `train_mask` and a `val_mask`."
        )
    rows, wanted = {node: row for row, node in enumerate(graph.ids)}, validation.mask("val_mask")
    place = torch.tensor([rows.get(node, -1) for node in validation.ids], dtype=torch.long)
    is_new = wanted & (place < 0)
    place[is_new] = graph.num_nodes + torch.arange(int(is_new.sum()))
    edges = (is_new[validation.edge_index].any(0) & (place[validation.edge_index] >= 0).all(0)).nonzero().view(-1)
    added = validation.take(
        is_new.nonzero().view(-1), edges, place[validation.edge_index[:, edges]] - graph.num_nodes
    ).with_nodes(**dict.fromkeys(MASKS, torch.zeros(int(is_new.sum()), dtype=torch.bool)))
    joined = stack([graph, added])
    return joined.with_nodes(val_mask=torch.isin(torch.arange(joined.num_nodes), place[wanted]))


def _with_validation_pairs(graph: Graph, validation: Graph) -> Graph:
    require(
        validation.level == "edge" and _same_nodes(graph, validation),
        f"{_NO_VALIDATION} The validation loader must hold the same nodes, with pairs of its own.",
    )
    pairs = validation.keep_edges(validation.edge_tensor(PAIR))
    joined = stack([graph, replace(pairs, edge_index=pairs.edge_index - graph.num_nodes)], graph.nodes)
    held_out = torch.arange(joined.num_edges) >= graph.num_edges
    return replace(joined, edges=joined.edges | {HELD_OUT: held_out})


def _same_nodes(first: Graph, second: Graph) -> bool:
    return first.ids == second.ids and digest({"x": first.x}) == digest({"x": second.x})
