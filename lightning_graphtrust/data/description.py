"""What a report records of a DataModule."""

from typing import Any

from lightning_graphtrust.core.hashing import digest, fingerprint
from lightning_graphtrust.data.collection import GraphCollectionDataModule
from lightning_graphtrust.data.graph import GraphDataModule


def public_facts(source: Any) -> dict[str, Any]:
    """The name, width, classes and schema. Of anything but our own DataModules, only the class's name is known."""
    if not isinstance(source, GraphDataModule | GraphCollectionDataModule):
        return {"name": type(source).__name__, "num_features": None, "class_names": None, "schema": None}
    return {name: getattr(source, name) for name in ("name", "num_features", "class_names", "schema")}


def graph_counts(source: Any) -> dict[str, Any] | None:
    """The numbers of nodes, edges and nodes in each split, if the DataModule holds one graph."""
    if not isinstance(source, GraphDataModule):
        return None
    graph = source.graph
    splits = {f"{name}_nodes": int(graph[f"{name}_mask"].sum()) for name in ("train", "val", "test")}
    return {"nodes": graph.num_nodes, "edges": graph.num_edges, **splits}


def is_transparent(source: Any) -> bool:
    """Whether we can see all that the DataModule serves, without running its loaders."""
    if isinstance(source, GraphDataModule):
        return source.serves_own_graph
    return isinstance(source, GraphCollectionDataModule)


def source_digest(source: Any) -> str:
    """Of all that a transparent DataModule serves, with its split. Empty for others."""
    if isinstance(source, GraphCollectionDataModule):
        splits = {name: [graph.graph_id for graph in graphs] for name, graphs in source.splits.items()}
        return digest({"graphs": [fingerprint(graph) for graph in source.graphs], **splits})
    return fingerprint(source.graph) if is_transparent(source) else ""
