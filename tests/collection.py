"""Small collections of graphs, as lists and as TU files."""

import networkx as nx
import torch
from torch_geometric.data import Data, InMemoryDataset


def to_pyg(graph, **attributes):
    edges = torch.tensor(list(graph.to_directed().edges), dtype=torch.long).reshape(-1, 2).T
    return Data(edge_index=edges, num_nodes=len(graph), **attributes)


def rings_and_stars(count=40):
    shapes = (nx.cycle_graph, nx.star_graph)
    return [to_pyg(shapes[number % 2](4 + number % 7), y=torch.tensor([number % 2])) for number in range(count)]


def dataset(items, transform):
    made = InMemoryDataset(transform=transform)
    made.data, made.slices = made.collate(items)
    return made


def write_tu(folder, graphs, name="TOY", **tables):
    folder.mkdir(parents=True, exist_ok=True)
    edges, owners = [], []
    for number, graph in enumerate(graphs, 1):
        edges += (graph.edge_index.T + len(owners) + 1).tolist()
        owners += [[number]] * graph.num_nodes
    labels = {} if graphs[0].y is None else {"graph_labels": [[2 * int(graph.y) - 1] for graph in graphs]}
    for part, rows in {"A": edges, "graph_indicator": owners, **labels, **tables}.items():
        (folder / f"{name}_{part}.txt").write_text("".join(", ".join(map(str, row)) + "\n" for row in rows))
    return folder
