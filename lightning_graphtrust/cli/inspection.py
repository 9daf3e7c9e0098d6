"""What ``graphtrust inspect`` says about any DataModule."""

from collections import Counter
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch_geometric.data import Data

from lightning_graphtrust.core.graph import Graph, from_data
from lightning_graphtrust.core.source import read_source
from lightning_graphtrust.core.task import decide_task, has_labels
from lightning_graphtrust.data import GraphCollectionDataModule, GraphDataModule
from lightning_graphtrust.data.splits import MASKS
from lightning_graphtrust.errors import require
from lightning_graphtrust.integration.packages import is_overridden
from lightning_graphtrust.report.summary import table

Facts = dict[str, Any]
_SHOWN = 24  # Columns, classes or snapshots in the text. JSON has them all.


def describe(datamodule: LightningDataModule) -> Facts:
    """Counts, as JSON values. They are computed from the data, so ε does not cover them."""
    source: Any = datamodule
    if isinstance(source, GraphDataModule):
        facts = _of_graph(from_data(source.graph, cuttable=False), source.class_names)
    elif isinstance(source, GraphCollectionDataModule):
        facts = _of_graphs(source.graphs, source.class_names)
        facts["splits"] = {name: {"size": len(part), "labelled": len(part)} for name, part in source.splits.items()}
    else:
        facts = _of_loader(source)
    plan = (getattr(source, "schema", None) or {}).get("features")
    return {
        "format": 1,
        "name": getattr(source, "name", type(source).__name__),
        **facts,
        "featureless": getattr(source, "featureless", False),
        "columns": plan.get("columns", []) if isinstance(plan, dict) else [],
        "scaling": plan.get("scaling") if isinstance(plan, dict) else None,
        "graph_wide": getattr(source, "graph_wide", []),
        "notes": getattr(source, "notes", {}),
    }


def render(facts: Facts) -> str:
    rows = [("Data", str(facts["name"]))]
    if "graphs" in facts:
        rows.append(("Graphs", f"{facts['graphs']:,}"))
    rows += [("Nodes", _nodes(facts)), ("Edges", _edges(facts)), ("Features", _features(facts))]
    classes = _some([f"{name}: {count:,}" for name, count in facts["classes"].items()])
    counts = f"{len(facts['classes']):,} ({classes}); {facts['unlabelled']:,} unlabelled"
    rows.append(("Task", facts["task"]) if "task" in facts else ("Classes", counts))
    if splits := facts.get("splits"):
        parts = (f"{name} {part['size']:,} ({part['labelled']:,} labelled)" for name, part in splits.items())
        rows.append(("Splits", ", ".join(parts)))
    if sizes := facts.get("snapshots"):
        rows.append(("Snapshots", f"{len(sizes):,}, with {_some([f'{size:,}' for size in sizes])} nodes"))
    notes = [
        f"{name}: {value:,}" if isinstance(value, int) else f"{name}: {value}" for name, value in facts["notes"].items()
    ]
    rows += [("" if number else "Reading", note) for number, note in enumerate(notes)]
    rows += [("Graph-wide", f"{step}. Privacy and shards refuse this.") for step in facts["graph_wide"]]
    return table(rows)


def _of_graph(graph: Graph, class_names: list[str] | None) -> Facts:
    source, target = graph.edge_index
    keys = graph.edge_keys().sort().values
    linked = torch.zeros(graph.num_nodes, dtype=torch.bool)
    linked[graph.edge_index[:, source != target].view(-1)] = True
    task = decide_task(graph) if has_labels(graph) else None
    labels = torch.full((graph.num_nodes,), -1)
    if task and task.level == "node":  # Other targets than classes count as labelled, and are not listed.
        labels = task.targets(graph) if task.classifies else task.labelled(graph).long() - 1
    facts = {
        "nodes": graph.num_nodes,
        "isolated_nodes": int((~linked).sum()),
        "edges": graph.num_edges,
        "symmetric": torch.equal(keys, (target * graph.num_nodes + source).sort().values),
        "self_loops": int((source == target).sum()),
        "duplicate_edges": int((keys[1:] == keys[:-1]).sum()),
        "weighted": "edge_weight" in graph.edges,
        "features": graph.x.size(-1),
        "sparse": graph.x.is_sparse,
        **_classes(labels.tolist(), class_names),
        **({"task": task.name, "classes": {}} if task and not (task.classifies and task.level == "node") else {}),
        "splits": {
            name.removesuffix("_mask"): {"size": int(mask.sum()), "labelled": int((labels[mask] >= 0).sum())}
            for name in MASKS
            if name in graph.nodes and (mask := graph.mask(name)) is not None
        },
    }
    if "snapshot" in graph.nodes:
        facts |= {"ids": len(set(graph.ids)), "snapshots": graph.tensor("snapshot").bincount().tolist()}
    return facts


def _of_graphs(graphs: list[Data], class_names: list[str] | None) -> Facts:
    labels = [int(y) for graph in graphs if graph.y is not None for y in torch.as_tensor(graph.y).view(-1)]
    return {
        "graphs": len(graphs),
        "nodes": sum(graph.num_nodes for graph in graphs),
        "edges": sum(graph.num_edges for graph in graphs),
        "weighted": graphs[0].edge_weight is not None,
        "features": graphs[0].num_node_features,
        **_classes(labels, class_names),
    }


def _of_loader(datamodule: LightningDataModule) -> Facts:
    """For the user's own DataModule: what its training loader holds, or else its test loader."""
    stage, hook = ("fit", "train_dataloader")
    if not is_overridden(hook, datamodule):
        stage, hook = ("test", "test_dataloader")
    require(is_overridden(hook, datamodule), f"{type(datamodule).__name__} has no training or test loader.")
    datamodule.prepare_data()
    datamodule.setup(stage)
    source = read_source(getattr(datamodule, hook)(), datamodule=datamodule)
    names = getattr(datamodule, "class_names", None)
    if source.is_one_graph:
        return _of_graph(source.graph, names)
    return _of_graphs(list(source.items), names)


def _classes(labels: list[int], names: list[str] | None) -> Facts:
    counts = Counter(labels)
    numbered = dict(enumerate(names)) if names else {label: str(label) for label in sorted(counts) if label >= 0}
    classes = {name: counts[label] for label, name in numbered.items()}
    return {"classes": classes, "unlabelled": len(labels) - sum(classes.values())}


def _nodes(facts: Facts) -> str:
    text = f"{facts['nodes']:,}" + (f" rows of {facts['ids']:,} ids" if "ids" in facts else "")
    return text + (f", {facts['isolated_nodes']:,} isolated" if "isolated_nodes" in facts else "")


def _edges(facts: Facts) -> str:
    parts = [f"{facts['edges']:,} directed entries"]
    if facts.get("symmetric"):
        parts.append(f"{(facts['edges'] + facts['self_loops']) // 2:,} undirected edges")
    parts += [f"{facts[key]:,} {key.replace('_', ' ')}" for key in ("self_loops", "duplicate_edges") if facts.get(key)]
    return ", ".join(parts + ["weighted"] * facts["weighted"])


def _features(facts: Facts) -> str:
    if facts["featureless"]:
        return "none, so the model works from the structure"

    def column(entry: Facts) -> str:
        how = "declared " if "categories" in entry else "hashed " if entry["type"] in ("category", "text") else ""
        return f"{entry['name']} ({how}{entry['type']}" + (f", {entry['width']})" if entry["width"] > 1 else ")")

    columns = _some([column(entry) for entry in facts["columns"]])
    return (
        f"{facts['features']:,}"
        + ", sparse" * facts.get("sparse", False)
        + (f", with {facts['scaling']} scaling, from {columns}" if columns else "")
    )


def _some(items: list[str]) -> str:
    return ", ".join(items[:_SHOWN]) + (f" and {len(items) - _SHOWN:,} more" if len(items) > _SHOWN else "")
