"""Reading loaders, and judging where their data came from."""

import os

import numpy as np
import pytest
import torch
from collection import rings_and_stars
from helpers import fit, make_trainer
from idioms import IDIOMS
from lightning.pytorch import LightningDataModule
from lightning.pytorch.callbacks import LearningRateFinder
from lightning.pytorch.strategies import DDPStrategy
from plain import Plain, loader, make_graph
from torch.utils.data import WeightedRandomSampler
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.transforms import GCNNorm, OneHotDegree, ToSparseTensor
from torch_geometric.utils import degree, to_undirected

from lightning_graphtrust import GraphClassifier, GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import DifferentialPrivacy, ShardedUnlearning, SmoothingCertificate
from lightning_graphtrust.core.graph import from_graphs, stack, to_batch
from lightning_graphtrust.core.source import GraphSource, read_source, register_loader
from lightning_graphtrust.data import GraphCollectionDataModule, GraphDataModule


def standardised(data):
    return data.update({"x": (data.x - data.x.mean(0)) / data.x.std(0)})


def with_degrees(data):
    return data.update({"x": torch.cat([data.x, degree(data.edge_index[0], data.num_nodes)[:, None]], 1)})


@pytest.mark.parametrize(
    ("step", "broken"),
    [
        (standardised, {"records", "features"}),
        (with_degrees, {"records", "edges"}),
        (OneHotDegree(20), {"records", "edges"}),
        (GCNNorm(), {"records", "edges"}),
        (lambda data: data, set()),
    ],
)
def test_each_trace_breaks_the_guarantees_that_it_touches(step, broken):
    source = read_source(loader(step(make_graph(200))))
    assert {protects for protects in ("records", "edges", "features") if source.problems(protects)} == broken


def test_a_code_for_two_degrees_breaks_an_edge_certificate_but_not_the_privacy_of_whole_graphs():
    paths = [to_undirected(torch.stack([torch.arange(n - 1), torch.arange(1, n)])) for n in range(4, 12)]
    graphs = [OneHotDegree(4)(Data(edge_index=e, num_nodes=int(e.max()) + 1, y=torch.tensor([0]))) for e in paths]
    source = read_source(DataLoader(graphs, 4))
    assert "degrees" in source.problems("edges")[0]
    assert not source.problems("records")


def test_shards_hear_of_every_trace_at_once():
    data = GCNNorm()(standardised(make_graph(200)))
    with pytest.raises(GraphTrustError, match=r"(?s)2 problems.*standardised.*normalised by the degrees"):
        fit(Plain(), data, ShardedUnlearning("store", 2))


def test_any_cut_of_a_collection_is_the_batch_that_pyg_makes_of_its_graphs():
    graphs = rings_and_stars(6)
    for number, graph in enumerate(graphs):
        graph.update({"graph_id": f"g{number}", "y": torch.rand(3), "u": torch.rand(1, 2)})
        graph.x, graph.edge_attr = torch.rand(graph.num_nodes, 2), torch.rand(graph.num_edges, 2)
    whole = from_graphs(graphs)
    cut = whole.subgraph(whole.units % 2 == 1)
    for ours, chosen in ((cut, graphs[1::2]), (stack([cut, cut]), graphs[1::2] * 2)):
        batch, expected = to_batch(ours), Batch.from_data_list(chosen)
        assert batch.num_graphs == len(chosen) and batch.graph_id == expected.graph_id == ours.graph_ids
        assert set(batch.keys()) ^ set(expected.keys()) <= {"num_nodes", "_num_nodes"}
        for name in ("x", "edge_index", "edge_attr", "y", "u", "batch", "ptr"):
            assert torch.equal(batch[name], expected[name]) and torch.equal(
                to_batch(from_graphs(batch))[name], batch[name]
            )


def test_a_loader_of_an_unknown_type_is_refused_until_it_is_registered():
    class Halves(list):
        data = make_graph()

    with pytest.raises(GraphTrustError, match="register_loader"):
        read_source([Halves([1, 2])])
    register_loader(Halves)(lambda each: GraphSource([each.data], sampled=True))
    assert torch.equal(read_source([Halves([1, 2])]).graph.x, Halves.data.x)


def test_a_weighted_sampler_is_refused_by_name():
    with pytest.raises(GraphTrustError, match="WeightedRandomSampler"):
        read_source(DataLoader(rings_and_stars(4), sampler=WeightedRandomSampler([1] * 4, 4)))


@pytest.mark.parametrize("arch", ["gcn", "sage", "gin", "gat", "appnp", "linear", "ppnp"])
def test_edge_weights_are_used_or_refused(arch):
    data, model = make_graph(), NodeClassifier(arch=arch)
    data.edge_weight = torch.rand(data.num_edges)
    try:
        make_trainer(epochs=1).fit(model, GraphDataModule(data))
    except GraphTrustError as error:
        assert "would ignore" in str(error) and arch not in ("gcn", "appnp", "linear")
    else:
        model.eval()
        assert not torch.equal(model(data.x, data.edge_index, data.edge_weight), model(data.x, data.edge_index))


def weighted_graphs():
    graphs = rings_and_stars(12)
    return [
        each.update({"x": torch.ones(each.num_nodes, 1), "edge_weight": torch.ones(each.num_edges)}) for each in graphs
    ]


def test_a_graph_classifier_that_would_ignore_edge_weights_is_refused():
    graphs = weighted_graphs()
    with pytest.raises(GraphTrustError, match="arch=gin would ignore"):
        make_trainer().fit(GraphClassifier(), GraphCollectionDataModule(graphs))
    with pytest.raises(GraphTrustError, match="arch=gin would ignore"):
        make_trainer().fit(GraphClassifier(), DataLoader(graphs, 4))


@pytest.mark.parametrize("form", [lambda data: data, ToSparseTensor(layout=torch.sparse_csr)])
def test_edge_weights_from_a_bare_loader_are_not_ignored_in_silence(form):
    data = make_graph()
    data.edge_weight = torch.rand(data.num_edges)
    with pytest.raises(GraphTrustError, match="arch=sage would ignore"):
        fit(NodeClassifier(arch="sage"), form(data))


def test_a_store_whose_network_ignores_its_weights_still_forgets(monkeypatch):
    graphs = weighted_graphs()
    unlearning = ShardedUnlearning("store", 1)
    with monkeypatch.context() as patch:  # As an earlier release has fitted it.
        patch.setattr(GraphClassifier, "check_fit", lambda _: None)
        make_trainer(unlearning, epochs=1).fit(GraphClassifier(), DataLoader(graphs, 4))
    assert unlearning.forget(graphs=[0]).shards_retrained == (0,)


def test_all_that_is_wrong_with_the_module_the_data_the_trainer_and_the_test_set_is_one_error():
    class Faulty(LightningDataModule):
        def train_dataloader(self):
            return loader(standardised(make_graph(200)))

        def test_dataloader(self):
            return loader(make_graph().update({"y": torch.full((60,), -1)}))

    module, callbacks = Plain(), (DifferentialPrivacy(2.0), SmoothingCertificate())
    trainer = make_trainer(*callbacks, accumulate_grad_batches=2)
    module.backward = lambda loss: loss.backward()
    with pytest.raises(GraphTrustError) as refusal:
        trainer.fit(module, Faulty())
    for words in ("standardised", "accumulation", "custom backward", "nothing to certify"):
        assert words in str(refusal.value)
    assert trainer.global_step == 0


def test_the_strategy_the_callbacks_and_ignored_weights_are_in_that_error_too(monkeypatch):
    class OwnStrategy(DDPStrategy):
        def setup_distributed(self):
            pass

        def setup(self, trainer):
            raise AssertionError("The refusal came too late.")

    monkeypatch.setattr(os, "environ", os.environ.copy())
    data = standardised(make_graph(200))
    data.edge_weight = torch.rand(data.num_edges)
    certificates = SmoothingCertificate(task="multiclass"), SmoothingCertificate()
    callbacks = (*certificates, DifferentialPrivacy(2.0, task="binary"), LearningRateFinder())
    with pytest.raises(GraphTrustError, match="There are 7 problems") as refusal:
        fit(NodeClassifier(arch="sage"), data, *callbacks, strategy=OwnStrategy(), devices=1, accumulate_grad_batches=2)
    wanted = ("OwnStrategy", "two Smooth", "different task", "finder", "would ignore", "standardised", "accumulation")
    assert [words for words in wanted if words not in str(refusal.value)] == []
    with pytest.raises(GraphTrustError, match=r"(?s)2 problems.*two Smooth.*OwnStrategy"):
        make_trainer(*certificates, strategy=OwnStrategy(), devices=1).test(Plain(), loader(make_graph()))


def test_a_module_may_not_reach_a_node_by_its_row():
    module, (train, _) = IDIOMS["A node sampler, with `[:batch.batch_size]`"]()
    assert not read_source(train, module).problems("records")
    module.table = torch.nn.Embedding(200, 6)
    module.__class__ = type("Looks", (type(module),), {"scores": lambda m, b: m(b.x + m.table(b.n_id), b.edge_index)})
    assert "`n_id`" in read_source(train, module).problems("records")[0]
    module, (train, _) = IDIOMS["`HeteroData` with `HeteroConv`"]()
    module.register_buffer("features", train.dataset[0]["paper"].x.clone())
    assert "`features`, with one row for each node" in read_source(train, module).problems("records")[0]


def test_a_generator_of_the_steps_own_is_not_taken_for_row_numbers():
    class Noisy(Plain):
        def forward(self, x, edge_index):
            return super().forward(x * (1 + np.random.default_rng().random()), edge_index)

    class Seeds(Noisy):
        def training_step(self, batch, batch_idx):
            scores = self(self.features(batch), batch.edge_index)
            return torch.nn.functional.cross_entropy(scores[: batch.batch_size], batch.y[: batch.batch_size])

        def features(self, batch):
            return batch.x

    class Numbered(Seeds):
        def features(self, batch):
            return batch.x + batch.n_id[:, None]

    plain, seeds, numbered = (read_source(loader(make_graph()), kind()) for kind in (Noisy, Seeds, Numbered))
    assert "n_id" not in plain.graph.nodes and not plain.problems("records")
    assert "n_id" in seeds.graph.nodes and not seeds.problems("records")
    assert "`n_id`" in numbered.problems("records")[0]
