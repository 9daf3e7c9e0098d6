import networkx as nx
import pytest
import torch
from collection import rings_and_stars, to_pyg
from helpers import DDP, make_trainer, on_two_ranks, weights
from torch.utils.data import SubsetRandomSampler
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader

from lightning_graphtrust import GraphClassifier, GraphTrustError
from lightning_graphtrust.callbacks import DifferentialPrivacy
from lightning_graphtrust.data import GraphCollectionDataModule


@pytest.mark.parametrize(("arch", "pooling"), [("gin", "sum"), ("gcn", "mean"), ("gin", "max")])
def test_no_layer_mixes_graphs_even_in_training(arch, pooling):
    shapes = (nx.empty_graph(1), nx.star_graph(5), nx.empty_graph(3), nx.wheel_graph(7))
    graphs = [to_pyg(shape, x=torch.randn(len(shape), 3)) for shape in shapes]
    model = GraphClassifier(3, 4, arch, pooling=pooling, dropout=0.0, degree_features=True).train()
    batch = Batch.from_data_list(graphs)
    alone = torch.cat([model(graph.x, graph.edge_index) for graph in graphs])
    torch.testing.assert_close(model(batch.x, batch.edge_index, batch.batch), alone)


@pytest.mark.parametrize("arch", ["gin", "gcn"])
@pytest.mark.parametrize("accelerator", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_it_learns_from_structure_alone_and_reloads(arch, accelerator):
    data, model = GraphCollectionDataModule(rings_and_stars(), batch_size=8), GraphClassifier(arch=arch)
    trainer = make_trainer(epochs=8, accelerator=accelerator, devices=1)
    trainer.fit(model, data)
    assert trainer.test(model, data, verbose=False)[0]["test_accuracy"] == 1
    trainer.save_checkpoint("model.ckpt")
    loaded = GraphClassifier.load_from_checkpoint("model.ckpt", weights_only=True)
    rows = trainer.predict(loaded, data)
    assert [name for row in rows for name in row.ids] == data.graph_ids
    assert torch.cat([row.label for row in rows]).tolist() == [0, 1] * 20


def test_a_plain_loader_gives_the_sizes_and_node_labels_are_refused():
    graphs = [to_pyg(nx.path_graph(3), x=torch.randn(3, 5), y=torch.tensor([y])) for y in (0, 2, -1)]
    model = GraphClassifier()
    make_trainer(epochs=1).fit(model, DataLoader(graphs, 1))
    assert (model.hparams.in_channels, model.hparams.num_classes) == (5, 3)
    assert weights(model).isfinite().all()
    with pytest.raises(GraphTrustError, match="Use NodeClassifier"):
        make_trainer().fit(model, DataLoader([to_pyg(nx.path_graph(3), x=graphs[0].x, y=torch.tensor([0, 1, 0]))]))


def test_gcn_uses_edge_weights():
    graph, model = to_pyg(nx.path_graph(3), x=torch.randn(3, 2)), GraphClassifier(2, 2, "gcn").eval()
    weighted = graph.clone().update({"edge_weight": torch.tensor([9.0, 9, 1, 1])})
    assert not torch.allclose(*(model.predict_step(data).probabilities for data in (graph, weighted)))


@pytest.mark.parametrize("arch", ["gin", "adoge"])
def test_two_processes_count_each_test_graph_once(arch):
    graphs = rings_and_stars(24)
    for number, graph in enumerate(graphs):
        graph.split = "test" if number < 7 else "val" if number < 10 else "train"

    def run():
        model, data = GraphClassifier(arch=arch), GraphCollectionDataModule(graphs, batch_size=3)
        trainer = make_trainer(epochs=2, **DDP)
        trainer.fit(model, data)
        return trainer.test(model, data, verbose=False)[0], model.state_dict()

    (scores, state), (other_scores, other_state) = on_two_ranks(run)
    torch.testing.assert_close(state, other_state, rtol=0, atol=0)
    model = GraphClassifier(1, 2, arch, degree_features=True)
    model.load_state_dict(state)
    alone = make_trainer().test(model, GraphCollectionDataModule(graphs), verbose=False)[0]
    assert scores == other_scores == pytest.approx(alone, rel=1e-5)


def test_a_head_sees_a_changed_graph_and_takes_no_statistics_under_privacy():
    data, module = GraphCollectionDataModule(rings_and_stars()), GraphClassifier(arch="hom")
    make_trainer(DifferentialPrivacy(8.0)).fit(module, data)
    assert not module.net.standardized and not module.net.mean.any()
    ring = data.graphs[0]
    module.net.remember([ring], standardize=False)
    assert not torch.equal(module.eval()(ring.x, ring.edge_index), module(ring.x, ring.edge_index[:, :0]))
    with pytest.raises(GraphTrustError, match="Standardising"):
        make_trainer(DifferentialPrivacy(8.0)).fit(GraphClassifier(arch="hom", standardize=True), data)


@pytest.mark.parametrize("arch", ["adoge", "hom"])
def test_a_resumed_head_keeps_its_scaling_and_reloads(arch):
    model, trainer = GraphClassifier(arch=arch), make_trainer(epochs=1)
    trainer.fit(model, GraphCollectionDataModule(rings_and_stars()))
    trainer.save_checkpoint("model.ckpt")
    loaded, ring = GraphClassifier.load_from_checkpoint("model.ckpt", weights_only=True), rings_and_stars(1)[0]
    assert torch.equal(*(each.eval()(torch.ones(4, 1), ring.edge_index) for each in (model, loaded)))
    resumed = GraphClassifier(arch=arch)
    make_trainer(epochs=2).fit(resumed, GraphCollectionDataModule(rings_and_stars(9)), ckpt_path="model.ckpt")
    assert model.net.mean.any() and torch.equal(resumed.net.mean, model.net.mean)


def test_a_head_is_scaled_by_the_graphs_that_its_sampler_draws():
    graphs = [to_pyg(nx.path_graph(size), x=torch.ones(size, 1), y=torch.tensor([size % 2])) for size in (2, 8, 99)]
    model = GraphClassifier(arch="hom")
    make_trainer(epochs=1).fit(model, DataLoader(graphs, 2, sampler=SubsetRandomSampler([0, 1])))
    assert float(model.net.mean[-1].exp()) == pytest.approx(4)


def test_a_head_refuses_what_it_cannot_save_or_embed():
    with pytest.raises(GraphTrustError, match="list of edges"):
        GraphClassifier(1, 2, "hom", embedding={"patterns": [nx.path_graph(2)]})
    with pytest.raises(GraphTrustError, match="need `x`"):
        make_trainer().fit(GraphClassifier(1, 2, "hom"), DataLoader(rings_and_stars(2)))


def test_workers_do_not_train_a_network_that_the_main_process_lacks():
    model = GraphClassifier()
    model.trainer = make_trainer(strategy="ddp_spawn", devices=2)
    with pytest.raises(GraphTrustError, match="Set in_channels and num_classes"):
        model.setup("fit")


def test_a_spectral_head_trains_privately_on_weighted_graphs():
    graphs = [graph.update({"edge_weight": torch.full((graph.num_edges,), 2.0)}) for graph in rings_and_stars(12)]
    privacy, module = DifferentialPrivacy(8.0), GraphClassifier(arch="adoge", embedding={"bins": 4, "aggregates": 0})
    make_trainer(privacy).fit(module, GraphCollectionDataModule(graphs))
    assert privacy.result.steps == 3
