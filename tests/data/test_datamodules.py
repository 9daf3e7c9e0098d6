import pickle

import pytest
import torch
from collection import rings_and_stars
from helpers import edge_set, make_trainer
from plain import make_graph
from torch_geometric.data import Data
from torch_geometric.utils import homophily

from lightning_graphtrust import GraphClassifier, GraphTrustError, GraphTrustWarning, NodeClassifier
from lightning_graphtrust.data import GraphCollectionDataModule, GraphDataModule, SyntheticDataModule


def first(loader):
    return next(iter(loader))


def test_inductive_loaders_hide_later_nodes():
    data = make_graph()
    module = GraphDataModule(data, inductive=True)
    train, validation = first(module.train_dataloader()), first(module.val_dataloader())
    assert torch.equal(train.node_id, data.node_id[data.train_mask])
    assert edge_set(train.edge_index) == edge_set(data.subgraph(data.train_mask).edge_index)
    assert torch.equal(validation.node_id, data.node_id[~data.test_mask])
    assert first(module.test_dataloader()).num_nodes == first(GraphDataModule(data).train_dataloader()).num_nodes == 60


def test_the_default_split_of_a_node_depends_on_its_id_alone():
    source = make_graph(2000)
    data = Data(x=source.x, edge_index=source.edge_index, y=source.y, node_id=source.node_id)
    whole, part = GraphDataModule(data).graph, GraphDataModule(data.subgraph(torch.arange(500, 2000))).graph
    for name, share in (("train_mask", 0.6), ("val_mask", 0.2), ("test_mask", 0.2)):
        assert torch.equal(whole[name][500:], part[name])
        assert whole[name].float().mean() == pytest.approx(share, abs=0.04)
    assert "train_mask" not in data


def test_ids_are_text_and_default_to_row_numbers():
    assert GraphDataModule(make_graph(ids=False)).node_ids[:2] == ["0", "1"]
    data = make_graph()
    data.node_id += 2**60
    assert GraphDataModule(data).node_ids[1] == str(2**60 + 101)


def test_training_nodes_are_never_scored():
    data, clean = make_graph(), make_graph()
    data.val_mask[:2] = data.test_mask[1:5] = True
    with pytest.warns(GraphTrustWarning, match="(2 .* taken out of val|4 .* taken out of test)_mask"):
        graph = GraphDataModule(data).graph
    with pytest.warns(GraphTrustWarning, match="test_mask.* It is now empty"):
        assert not GraphDataModule(clean.clone().update({"test_mask": clean.train_mask})).graph.test_mask.any()
    assert all(graph[name].equal(clean[name]) for name in ("train_mask", "val_mask", "test_mask"))
    assert data.val_mask[0]  # The caller's graph is left as it was.


def test_a_loaded_datamodule_can_be_sent_to_another_process():
    data = GraphDataModule(make_graph())
    assert data.num_features == pickle.loads(pickle.dumps(data)).num_features == 8


def test_bad_masks_and_labels_are_explained():
    data = make_graph()
    data.train_mask = torch.ones(60, 10, dtype=torch.bool)
    with pytest.raises(GraphTrustError, match="pick one column"):
        _ = GraphDataModule(data).graph
    data.y = data.y.float()
    with pytest.raises(GraphTrustError, match="one integer per node"):
        _ = GraphDataModule(data).graph


def test_the_synthetic_graph_is_seeded_and_citation_like():
    graph = SyntheticDataModule(seed=1).graph
    assert torch.equal(graph.x, SyntheticDataModule(seed=1).graph.x)
    assert not torch.equal(graph.x, SyntheticDataModule(seed=2).graph.x)
    assert graph.is_undirected() and not graph.has_self_loops()
    assert set(graph.x.unique().tolist()) == {0, 1}
    assert 0.75 < homophily(graph.edge_index, graph.y) < 0.85
    assert graph.edge_index[0].bincount().max() > 25


def test_the_smallest_synthetic_graph():
    assert SyntheticDataModule(num_nodes=2, num_features=2, num_classes=2, average_degree=0).graph.num_edges == 0


def test_data_that_a_test_has_loaded_can_be_trained_on():
    pairs = (
        (NodeClassifier(128, 5), SyntheticDataModule(50)),
        (GraphClassifier(1, 2), GraphCollectionDataModule(rings_and_stars())),
    )
    for module, data in pairs:
        trainer = make_trainer(epochs=1)
        trainer.test(module, data, verbose=False)
        trainer.fit(module, data)
        assert trainer.global_step


def test_an_oversampled_collection_is_refused():
    with pytest.raises(GraphTrustError, match="listed twice"):
        GraphCollectionDataModule(rings_and_stars(4) * 2).graphs  # noqa: B018
