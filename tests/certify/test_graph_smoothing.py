"""Smoothing for graph classification."""

import pytest
import torch
from collection import rings_and_stars
from helpers import make_trainer
from torch_geometric.loader import DataLoader
from torch_geometric.nn import global_add_pool, global_mean_pool
from torch_geometric.utils import degree

from lightning_graphtrust import GraphClassifier, GraphTrustError
from lightning_graphtrust.callbacks import SmoothingCertificate
from lightning_graphtrust.certify.result import Rows
from lightning_graphtrust.data import GraphCollectionDataModule


class HasAnEdge(torch.nn.Module):
    """Somebody else's module, which also reads an attribute of each graph."""

    def forward(self, data):
        assert torch.equal(*data.batch[data.edge_index]) and len(data.ptr) == data.num_graphs + 1
        edges = global_add_pool(degree(data.edge_index[0], data.num_nodes)[:, None], data.batch)
        return torch.cat([data.threshold[:, None], edges], 1)


def graphs(count=6):
    return [
        g.update({"x": torch.ones(g.num_nodes, 1), "threshold": torch.tensor([0.5])}) for g in rings_and_stars(count)
    ]


def test_each_graph_gets_one_vote_under_noise_of_its_own():
    result = SmoothingCertificate((0.02, 0.8), samples=3000, seed=0).certify(HasAnEdge(), graphs())
    nodes, edges = torch.tensor([[g.num_nodes, g.num_edges // 2] for g in graphs()]).T
    bare = 0.8**edges * 0.98 ** (nodes * (nodes - 1) / 2 - edges)
    torch.testing.assert_close(result.votes.shares[:, 0], bare, atol=0.03, rtol=0)
    assert result.to_dict()["level"] == "graph" and "each graph separately" in result.statement


def test_fit_test_and_predict():
    class Watching(GraphClassifier):
        def training_step(self, batch, batch_idx):
            assert torch.equal(*batch.batch[batch.edge_index])
            noisy.append(batch.edge_index.size(1) != sum(data.graphs[int(n)].num_edges for n in batch.graph_id))
            return super().training_step(batch, batch_idx)

    data, noisy = GraphCollectionDataModule(rings_and_stars(60), batch_size=8), []
    module, smoothing = Watching(hidden_channels=16, lr=0.01), SmoothingCertificate((0.01, 0.3), samples=200, seed=0)
    trainer = make_trainer(smoothing, epochs=12, limit_val_batches=0)
    trainer.fit(module, data)
    trainer.test(module, data, verbose=False)
    assert sum(noisy) > 0.7 * len(noisy) and smoothing.result.certified_accuracy[1] > 0.5
    assert smoothing.result.votes.ids == [graph.graph_id for graph in data.splits["test"]]
    served = Rows.join(trainer.predict(module, DataLoader(data.splits["test"], 4)))
    assert served.ids == smoothing.result.votes.ids
    torch.testing.assert_close(served.shares, smoothing.result.votes.shares, atol=0.2, rtol=0)


def test_a_model_that_mixes_graphs_is_refused():
    def centred(module, data):
        scores = global_mean_pool(degree(data.edge_index[0], data.num_nodes)[:, None], data.batch)
        return torch.cat([scores, scores.mean().expand_as(scores)], 1)

    with pytest.raises(GraphTrustError, match="depend on the other graphs"):
        SmoothingCertificate(samples=30, logits_fn=centred).certify(torch.nn.Identity(), graphs())
    with pytest.raises(GraphTrustError, match="graphs, not one score"):
        SmoothingCertificate(logits_fn=lambda _, data: data.x).certify(torch.nn.Identity(), graphs())
