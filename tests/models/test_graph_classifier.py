import networkx as nx
import pytest
import torch
from collection import rings_and_stars, to_pyg
from helpers import DDP, make_trainer, on_two_ranks, weights
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader

from lightning_graphtrust import GraphClassifier, GraphTrustError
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


def test_two_processes_count_each_test_graph_once():
    graphs = rings_and_stars(24)
    for number, graph in enumerate(graphs):
        graph.split = "test" if number < 7 else "val" if number < 10 else "train"

    def run():
        model, data = GraphClassifier(), GraphCollectionDataModule(graphs, batch_size=3)
        trainer = make_trainer(epochs=2, **DDP)
        trainer.fit(model, data)
        return trainer.test(model, data, verbose=False)[0], model.state_dict()

    (scores, state), (other_scores, other_state) = on_two_ranks(run)
    torch.testing.assert_close(state, other_state, rtol=0, atol=0)
    model = GraphClassifier(1, 2, degree_features=True)
    model.load_state_dict(state)
    alone = make_trainer().test(model, GraphCollectionDataModule(graphs), verbose=False)[0]
    assert scores == other_scores == pytest.approx(alone, rel=1e-5)
