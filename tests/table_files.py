"""A small pair of tables with awkward ids, and ways to write and compare them."""

from pathlib import Path

import torch

from lightning_graphtrust.data import TableDataModule

IDS = ["007", "7", "NA", "null", "9007199254740993", "9007199254740992", "zoë", "1e3"]
NODES = """\
id,age,balance,active,city,label
007,31,1204.5,true,Paris,stay
7,45,-20.25,false,Köln,churn
NA,28,0.5,true,New York,stay
null,52,3000.75,false,Paris,
9007199254740993,39,12.0,true,Köln,churn
9007199254740992,61,7.125,false,Paris,stay
zoë,23,88.5,true,New York,churn
1e3,36,450.0,true,Köln,stay
"""
EDGES = """\
source,target,weight
007,7,1.5
7,NA,2
null,007,0.25
9007199254740993,zoë,4
zoë,1e3,1
9007199254740992,NA,3
"""


def write(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def tables(nodes=NODES, edges=EDGES, **options):
    """Text and bytes are written to files first."""
    nodes, edges = (
        write(name, source) if isinstance(source, str | bytes) else source
        for name, source in (("nodes.csv", nodes), ("edges.csv", edges))
    )
    return TableDataModule(nodes, edges, **options)


def load(nodes=NODES, edges=EDGES, **options):
    data = tables(nodes, edges, **options)
    assert data.graph is not None
    return data


def named_edges(data):
    ids, graph = data.node_ids, data.graph
    weights = graph.edge_weight.tolist() if "edge_weight" in graph else [None] * graph.num_edges
    return {(ids[u], ids[v]): weight for (u, v), weight in zip(graph.edge_index.T.tolist(), weights, strict=True)}


def assert_same_graph(first, second):
    assert (first.node_ids, first.class_names) == (second.node_ids, second.class_names)
    assert set(first.graph.keys()) == set(second.graph.keys())
    for name, value in first.graph:
        if isinstance(value, torch.Tensor):
            assert torch.equal(value, second.graph[name]), name
