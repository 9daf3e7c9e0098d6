"""Preprocessing that was applied before the loader, where only its traces in the values show."""

import warnings

import pytest
import torch
from collection import dataset, rings_and_stars
from helpers import fit, make_trainer
from lightning.pytorch import LightningDataModule
from plain import Plain, make_graph
from torch.utils.data import Subset, SubsetRandomSampler
from torch_geometric import transforms
from torch_geometric.loader import DataLoader
from torch_geometric.utils import degree

from lightning_graphtrust import GraphClassifier, GraphTrustError, GraphTrustWarning, NodeClassifier
from lightning_graphtrust.callbacks import DifferentialPrivacy, ShardedUnlearning
from lightning_graphtrust.core.graph import from_data
from lightning_graphtrust.core.provenance import value_problems
from lightning_graphtrust.core.source import read_source
from lightning_graphtrust.data import GraphCollectionDataModule, GraphDataModule


def check_record_local(graph):
    assert not list(value_problems(graph, "records"))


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


@pytest.mark.parametrize("case", LEAKS)
def test_an_inductive_split_hides_no_trace(case):
    transform, message = LEAKS[case]
    data = GraphDataModule(transform(make_graph(200)), inductive=True)
    with pytest.raises(GraphTrustError, match=message):
        make_trainer(DifferentialPrivacy(noise_multiplier=1)).fit(NodeClassifier(), data)


def test_a_collection_may_be_standardised_only_graph_by_graph():
    graphs = [graph.update({"x": torch.randn(graph.num_nodes, 3)}) for graph in rings_and_stars()]
    x, privacy = torch.cat([graph.x for graph in graphs]), DifferentialPrivacy(noise_multiplier=1)
    together = [graph.clone().update({"x": (graph.x - x.mean(0)) / x.std(0)}) for graph in graphs]
    with pytest.raises(GraphTrustError, match="were standardised"):
        make_trainer(privacy).fit(GraphClassifier(), GraphCollectionDataModule(together))
    alone = [scaled(graph, slice(None), 0) for graph in graphs]
    make_trainer(privacy, epochs=1).fit(GraphClassifier(), DataLoader(alone, 8))
    assert privacy.result.steps == 1


@pytest.mark.parametrize("protects", ["records", "features"])
def test_a_part_of_a_standardised_collection_is_refused_however_it_was_selected(protects):
    graphs = [graph.update({"x": torch.randn(graph.num_nodes, 3)}) for graph in rings_and_stars()]
    x = torch.cat([graph.x for graph in graphs])
    together = [graph.clone().update({"x": (graph.x - x.mean(0)) / x.std(0)}) for graph in graphs]
    own = torch.cat([graph.x for graph in graphs[:25]])
    in_part = dataset([graph.clone().update({"x": (graph.x - own.mean(0)) / own.std(0)}) for graph in graphs], None)
    assert read_source(GraphCollectionDataModule(in_part[:25]).train_dataloader()).problems(protects)
    assert read_source(DataLoader(Subset(in_part[:25], range(20)), 8)).problems(protects)
    for items, count in ((graphs, 0), (together, 1)):
        loaders = (
            DataLoader(dataset(items, None)[:20], 8),
            DataLoader(Subset(items, range(20)), 8),
            DataLoader(items, 8, sampler=SubsetRandomSampler(range(20))),
            GraphCollectionDataModule(items).test_dataloader(),
            GraphCollectionDataModule(dataset(items, None)[:20]).train_dataloader(),
        )
        assert [len(read_source(each).problems(protects)) for each in loaders] == [count] * 5


def test_types_of_nodes_with_degrees_of_their_own_get_a_warning():
    payments = torch.arange(300)
    ends = torch.stack([payments.repeat(2), torch.cat([300 + payments % 60, 360 + payments % 30])])
    kinds = torch.tensor([0] * 300 + [1] * 60 + [2] * 30)
    data = make_graph(390).update({"x": torch.eye(3)[kinds], "edge_index": torch.cat([ends, ends.flip(0)], 1)})
    with pytest.warns(GraphTrustWarning, match="go with the nodes' degrees"):
        check_record_local(from_data(data))


@pytest.mark.parametrize("listed", [False, True])
def test_an_oversampled_data_set_is_refused_behind_a_transform(listed):
    source = dataset(rings_and_stars(), transforms.OneHotDegree(12))
    repeated = source[[*range(40), 3, 3]]
    repeated = list(repeated) if listed else repeated
    with pytest.raises(GraphTrustError, match="same graph several times"):
        make_trainer(DifferentialPrivacy(2.0)).fit(GraphClassifier(), DataLoader(repeated, 8))
    with pytest.raises(GraphTrustError, match="listed twice"):
        _ = GraphCollectionDataModule(repeated).graphs
    assert len(GraphCollectionDataModule(source).graphs) == 40


def test_private_shards_refuse_ids_that_the_datamodule_made_up():
    privacy, data = DifferentialPrivacy(2.0, max_epsilon=3), GraphDataModule(make_graph(ids=False))
    with pytest.raises(GraphTrustError, match="needs stable ids"):
        make_trainer(privacy, ShardedUnlearning(num_shards=2)).fit(Plain(), data)


def test_steps_that_a_datamodule_declares_count_beside_its_loaders():
    class Wrapping(LightningDataModule):
        graph_wide = ("smoothing the features",)

        def train_dataloader(self):
            return GraphDataModule(make_graph()).train_dataloader()

    with pytest.raises(GraphTrustError, match="smoothing the features"):
        make_trainer(DifferentialPrivacy(noise_multiplier=1)).fit(Plain(), Wrapping())


def test_a_subclass_may_supply_the_graph_itself():
    class Ready(GraphDataModule):
        graph = make_graph()

    assert next(iter(Ready().train_dataloader())).node_id.tolist() == list(range(100, 160))
