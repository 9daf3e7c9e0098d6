"""The PageRank margins against one dense inversion, warm against cold collective solves, and a large graph's memory."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch_geometric.utils import degree

from benchmarks.common import Row, bare_trainer, duration, in_new_process, seconds
from lightning_graphtrust import NodeClassifier
from lightning_graphtrust.callbacks import PageRankCertificate
from lightning_graphtrust.certify import collective_counts, pagerank_margins, smoothing_grid, smoothing_votes
from lightning_graphtrust.certify.pagerank.threat import spanning_edges
from lightning_graphtrust.core.hashing import hash_ids
from lightning_graphtrust.data import CitationDataModule, GraphDataModule, SyntheticDataModule

DAMPING = 0.85
BUDGETS = (1, 2, 4, 8, 16, 32, 64, 128, 256)


def trained(arch: str, data: GraphDataModule, epochs: int) -> NodeClassifier:
    torch.manual_seed(0)
    model = NodeClassifier(arch=arch, hidden_channels=32)
    bare_trainer(max_epochs=epochs).fit(model, data)
    return model.eval().requires_grad_(False)


def margins(data: GraphDataModule) -> Iterator[Row]:
    graph, layers = data.graph, trained("ppnp", data, 30).net.layers
    logits, n = layers[1](layers[0](graph.x).relu()), graph.num_nodes
    degrees = degree(graph.edge_index[0], n, torch.long)
    certify = partial(
        pagerank_margins,
        graph.edge_index,
        logits,
        damping=DAMPING,
        local_budget=(degrees - 5).clamp(min=0),
        fixed_edge_index=spanning_edges(graph.edge_index, hash_ids(map(str, range(n)), 0, "benchmark")),
    )
    certify()  # Compiles the kernels, or loads them.
    system = np.eye(n)
    system[tuple(graph.edge_index)] -= DAMPING / degrees[graph.edge_index[0]].numpy()
    inversion = seconds(lambda: np.linalg.inv(system))
    remove, both = (seconds(partial(certify, threat=threat)) for threat in ("remove", "add_remove"))
    yield Row(
        "PageRank margins of all Cora-ML nodes, `remove`, strength 6",
        duration(remove),
        f"one dense inversion: {duration(inversion)}",
        f"{inversion / remove:.1f}× faster",
        "≥ 1×",
        remove <= inversion,
    )
    ratio = both / remove
    yield Row(
        "The same, `add_remove`",
        duration(both),
        f"`remove`: {duration(remove)}",
        f"{ratio:.1f}× the time",
        "≤ 3×",
        ratio <= 3,
    )


def collective(data: GraphDataModule) -> Row:
    graph, noise = data.graph, {"p_plus": 0.0, "p_minus": 0.6}
    votes = smoothing_votes(
        trained("gcn", data, 30),
        graph.x,
        graph.edge_index,
        edge_noise=(0, 0),
        feature_noise=(0, 0.6),
        samples=300,
        pre_samples=20,
    )
    grid = smoothing_grid(*votes, **noise, alpha=0.01 / graph.num_nodes, max_additions=0, max_deletions=10)[:, 0]
    solve = partial(
        collective_counts, grid, graph.edge_index, kinds=["feature_deletions"], hops=2, num_nodes=graph.num_nodes
    )
    found: dict[str, list[int]] = {}
    warm = seconds(lambda: found.update(warm=solve(budgets=[[budget] for budget in BUDGETS]).certified), 1)
    cold = seconds(lambda: found.update(cold=[solve(budgets=[[budget]]).certified[0] for budget in BUDGETS]), 1)
    assert found["warm"] == found["cold"]
    return Row(
        "Collective certificate on Cora-ML, nine budgets from 1 to 256",
        duration(warm),
        f"nine cold solves: {duration(cold)}",
        f"{cold / warm:.1f}× faster",
        "≥ 3×",
        cold >= 3 * warm,
    )


def large_graph(num_nodes: int) -> float:
    torch.set_num_threads(1)
    data = SyntheticDataModule(num_nodes, num_features=64, average_degree=10)
    model, certificate = trained("ppnp", data, 3), PageRankCertificate("add_remove", strength=1, baseline=False)
    return seconds(lambda: certificate.certify(model, data.graph), 1)


def measure() -> Iterator[Row]:
    data = CitationDataModule("Cora-ML", "per_class", largest_component=True)
    yield from margins(data)
    yield collective(data)
    time_taken, peak = in_new_process(large_graph, 100_000)
    what = "`PageRankCertificate` on 100,000 nodes with 10 edges each, `add_remove`, strength 1"
    yield Row(what, duration(time_taken), "", f"{peak:.2f} GB at the peak", "< 4 GB", peak < 4)
