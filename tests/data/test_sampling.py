from collections import Counter

import numpy as np
import pytest
import torch
from helpers import DDP, edge_set, make_trainer, on_two_ranks, weights
from plain import Plain, make_graph
from torch_geometric.data import Data, HeteroData
from torch_geometric.utils import k_hop_subgraph

from lightning_graphtrust import GraphTrustError, NodeClassifier
from lightning_graphtrust.core.graph import from_data
from lightning_graphtrust.data import GraphDataModule, SyntheticDataModule
from lightning_graphtrust.data.sampling import NeighborSampler


def test_all_neighbours_give_the_logits_of_the_whole_graph():
    data = make_graph(200)
    model = NodeClassifier(8, 3, "sage", degree_features=True).eval()
    whole = model(data.x, data.edge_index)
    seen = []
    for batch in GraphDataModule(data, num_neighbors=[-1, -1], batch_size=7).train_dataloader():
        seeds = batch.n_id[: batch.batch_size]
        assert batch.n_id[batch.train_mask].equal(seeds)
        assert set(batch.n_id.tolist()) == set(k_hop_subgraph(seeds, 2, data.edge_index)[0].tolist())
        torch.testing.assert_close(model.graph_logits(from_data(batch))[: len(seeds)], whole[seeds])
        seen += seeds.tolist()
    assert sorted(seen) == list(range(120))


def test_a_sample_keeps_real_edges_with_their_attributes_up_to_the_limit():
    data = make_graph(200)
    data.edge_weight = (data.edge_index[0] * 1000 + data.edge_index[1]).float()
    degree = data.edge_index[1].bincount(minlength=200)
    for batch in GraphDataModule(data, num_neighbors=[3, 2], batch_size=16).train_dataloader():
        source, target = batch.n_id[batch.edge_index]
        assert batch.edge_weight.equal((source * 1000 + target).float())
        assert len(edge_set(batch.edge_index)) == batch.num_edges
        assert batch.x.equal(data.x[batch.n_id]) and batch.node_id.equal(data.node_id[batch.n_id])
        kept, seeds = batch.edge_index[1].bincount(minlength=batch.num_nodes), batch.batch_size
        assert kept[:seeds].equal(degree[batch.n_id[:seeds]].clamp(max=3)) and kept[seeds:].max() == 2


def test_every_subset_of_neighbours_is_equally_likely():
    hubs = 3000  # Each hears from the same five nodes.
    edge_index = torch.cartesian_prod(torch.arange(hubs), hubs + torch.arange(5)).T.flip(0)
    sampler = NeighborSampler(from_data(Data(x=torch.ones(hubs + 5, 1), edge_index=edge_index)), [2])
    sample = sampler(np.arange(hubs), np.random.default_rng(0))
    counts = Counter(map(frozenset, sample.tensor("n_id")[sample.edge_index[0]].view(-1, 2).tolist()))
    assert len(counts) == 10 and all(abs(count - 300) < 60 for count in counts.values())


@pytest.mark.parametrize("module", [lambda: NodeClassifier(arch="sage"), Plain])
def test_sampled_training_learns_on_a_plain_install(module):
    """pytorch_geometric#7240: PyG's NeighborLoader raises ImportError there."""
    module, data = module(), GraphDataModule(make_graph(300), num_neighbors=[4, 4], batch_size=32)
    trainer = make_trainer(epochs=4)
    trainer.fit(module, data)
    assert trainer.global_step == 4 * 6
    assert trainer.test(module, data, verbose=False)[0]["test_accuracy"] > 0.9


def test_two_processes_take_disjoint_seeds_and_end_with_one_model():
    """pytorch_geometric#3601: Lightning rebuilt the loader under DDP, and crashed."""

    def job():
        data, module = SyntheticDataModule(203, num_neighbors=[3, 3], batch_size=16), NodeClassifier(arch="sage")
        trainer = make_trainer(**DDP)
        trainer.fit(module, data)
        seeds = [node for batch in data.train_dataloader() for node in batch.n_id[batch.train_mask].tolist()]
        return seeds, weights(module), trainer.global_step

    (first, one, steps), (second, other, _) = on_two_ranks(job)
    training = SyntheticDataModule(203).graph.train_mask.nonzero().view(-1).tolist()
    assert sorted(first + second) == training and one.equal(other)
    assert steps == 3 * -(-len(training) // 32)


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (HeteroData(), "Heterogeneous"),
        (Data(x=torch.ones(3, 1), edge_label=torch.ones(2)), "Link prediction"),
        (Data(x=torch.ones(3, 1), y=torch.rand(3)), "Regression"),
        (Data(x=torch.ones(3, 1), y=torch.ones(3, 4)), "multi-label"),
    ],
)
def test_other_tasks_are_refused_by_name(data, name):
    with pytest.raises(GraphTrustError, match=name):
        GraphDataModule(data).train_dataloader()
