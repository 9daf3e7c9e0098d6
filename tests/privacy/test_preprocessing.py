"""Preprocessing that was applied before the loader, where only its traces in the values show."""

import warnings

import pytest
import torch
from collection import rings_and_stars
from helpers import fit, make_trainer
from plain import Plain, make_graph
from torch_geometric import transforms
from torch_geometric.utils import degree

from lightning_graphtrust import GraphClassifier, GraphTrustError, GraphTrustWarning, NodeClassifier
from lightning_graphtrust.callbacks import DifferentialPrivacy, ShardedUnlearning
from lightning_graphtrust.data import GraphCollectionDataModule, GraphDataModule
from lightning_graphtrust.graph import from_data
from lightning_graphtrust.privacy.preprocessing import check_record_local


def scaled(data, rows, correction):
    return data.update({"x": (data.x - data.x[rows].mean(0)) / data.x[rows].std(0, correction=correction)})


def degrees(data):
    return degree(data.edge_index[0], data.num_nodes)


LEAKS = {
    "standardised": (lambda data: scaled(data, slice(None), 0), "were standardised"),
    "standardised over training nodes": (lambda data: scaled(data, data.train_mask, 1), "were standardised"),
    "log degree": (lambda data: data.update({"x": torch.cat([data.x, degrees(data).log1p()[:, None]], 1)}), "degrees"),
    "one-hot degree": (transforms.OneHotDegree(20), "nodes' degrees"),
    "GCN weights": (transforms.GCNNorm(), "`edge_weight` has been normalised"),
    "row weights": (lambda data: data.update({"edge_weight": 1 / degrees(data)[data.edge_index[0]]}), "normalised"),
}


@pytest.mark.parametrize("case", LEAKS)
def test_graph_wide_values_are_refused(case):
    transform, message = LEAKS[case]
    data = transform(make_graph(200))
    with pytest.raises(GraphTrustError, match=message):
        fit(Plain(data.x.size(1)), data, DifferentialPrivacy(noise_multiplier=1))


def test_private_shards_are_checked_on_the_whole_graph():
    privacy, shards = DifferentialPrivacy(2.0, max_epsilon=3), ShardedUnlearning(num_shards=4)
    with pytest.raises(GraphTrustError, match="were standardised"):
        fit(Plain(), scaled(make_graph(), slice(None), 0), privacy, shards)
    assert privacy.result is None


@pytest.mark.parametrize("n", [1, 40, 3000])
def test_record_local_values_pass(n):
    data = make_graph(n).update({"num_classes": 3})
    data.edge_weight = torch.rand(data.num_edges)
    signs = (torch.arange(n) % 2 * 2.0 - 1)[:, None].expand(n, 4)
    with warnings.catch_warnings():
        warnings.simplefilter("error", GraphTrustWarning)
        for x in (data.x, data.x.long(), torch.randn(n, 500), torch.ones(n, 1), torch.zeros(n, 3), torch.eye(n), signs):
            check_record_local(from_data(data.update({"x": x})))
        check_record_local(from_data(data).subgraph(torch.zeros(n, dtype=torch.bool)))


def test_a_number_on_the_graph_gets_a_notice():
    with pytest.warns(GraphTrustWarning, match="`num_train` is not a count"):
        check_record_local(from_data(make_graph().update({"num_train": 36})))


def test_a_class_with_one_record_gets_a_notice():
    data, graphs = make_graph(), [graph.update({"split": "train"}) for graph in rings_and_stars(8)]
    data.y[0], graphs[0].y = 3, torch.tensor([2])
    for module, source, name in (
        (NodeClassifier(arch="linear"), GraphDataModule(data), "'3'"),
        (GraphClassifier(hidden_channels=4, num_layers=1), GraphCollectionDataModule(graphs), "'2'"),
    ):
        with pytest.warns(GraphTrustWarning, match=f"Only one record has the class {name}"):
            make_trainer(DifferentialPrivacy(noise_multiplier=1), epochs=1, limit_val_batches=0).fit(module, source)
