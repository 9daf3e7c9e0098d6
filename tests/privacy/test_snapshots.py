"""A node that has rows in several snapshots is one unit."""

from contextlib import nullcontext

import pytest
import torch
from helpers import make_trainer, weights
from lightning.pytorch.callbacks import EarlyStopping
from plain import Plain, loader, make_graph
from torch.nn import functional
from torch_geometric.loader import DataLoader

from lightning_graphtrust import GraphTrustError, GraphTrustWarning
from lightning_graphtrust.callbacks import DifferentialPrivacy, ShardedUnlearning
from lightning_graphtrust.core.graph import from_data, stack, to_data
from lightning_graphtrust.data import GraphDataModule


class Watching(Plain):
    def __init__(self):
        super().__init__(dropout=0.0)
        self.trained_on, self.validated_on = [], []

    def training_step(self, batch, batch_idx):
        self.trained_on.append(batch.clone())
        return super().training_step(batch, batch_idx)

    def validation_step(self, batch, batch_idx):
        self.validated_on.append(batch.node_id.tolist())
        super().validation_step(batch, batch_idx)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)


def snapshots(count=3):
    """The same 60 ids, in another order each time. Those from 100 to 135 train."""
    return [make_graph(seed=seed).subgraph(torch.randperm(60)) for seed in range(count)]


def step(graphs, **settings):
    torch.manual_seed(0)
    module, privacy = Watching(), DifferentialPrivacy(noise_multiplier=1, clip_norm=0.5, denominator=1, **settings)
    before = weights(module)
    make_trainer(privacy, epochs=1).fit(module, DataLoader(graphs))
    return before - weights(module)


@pytest.mark.parametrize("gradients", ["auto", "loop"])
def test_a_nodes_gradient_is_summed_over_snapshots_and_clipped_once(no_noise, gradients):
    graphs, expected = snapshots(), 0
    torch.manual_seed(0)
    module = Watching()
    for node in range(100, 136):
        rows = [graph.subgraph(graph.node_id == node) for graph in graphs]
        loss = sum(functional.cross_entropy(module(row.x, row.edge_index), row.y) for row in rows)
        gradient = torch.cat([g.flatten() for g in torch.autograd.grad(loss, module.parameters())])
        expected += gradient * min(1, 0.5 / gradient.norm())
    torch.testing.assert_close(step(graphs, gradients=gradients), expected, rtol=0, atol=1e-5)


def test_a_node_that_is_hostile_in_five_snapshots_moves_the_sum_by_one_clipping_norm(no_noise):
    graphs = snapshots(5)
    for number, graph in enumerate(graphs):  # Its label changes, so that it is wrong in most of them.
        graph.x[graph.node_id == 100], graph.y[graph.node_id == 100] = 1e4, number % 3
    moved = step(graphs) - step([graph.subgraph(graph.node_id != 100) for graph in graphs])
    assert moved.norm() == pytest.approx(0.5, rel=1e-4)


def test_inclusion_and_subgraph_are_drawn_once_per_id():
    graphs, module = snapshots(), Watching()
    for graph in graphs:  # Complete graphs, so that the edges that stay show the subgraphs.
        graph.edge_index = (1 - torch.eye(60)).nonzero().T
    make_trainer(DifferentialPrivacy(noise_multiplier=1, num_splits=3, sample_rate=0.7)).fit(module, DataLoader(graphs))
    seen = set()
    for batch in module.trained_on:
        parts = [batch.node_id[batch.edge_index[:, batch["snapshot"][batch.edge_index[0]] == t]] for t in range(3)]
        pairs = {frozenset(map(tuple, part.T.tolist())) for part in parts}
        assert len(pairs) == 1 and batch.node_id.unique(return_counts=True)[1].eq(3).all()
        seen |= pairs
    assert len(seen) == 3


@pytest.mark.parametrize("with_the_past", [False, True])
def test_a_training_node_is_absent_from_validation_in_later_snapshots_too(with_the_past):
    past, later = snapshots(2), make_graph(seed=9)
    later.train_mask[:] = False
    if with_the_past:
        graphs = map(from_data, [*past, later])
        later = to_data(stack([g.with_nodes(snapshot=torch.full((60,), t)) for t, g in enumerate(graphs)]))
    module, privacy = Watching(), DifferentialPrivacy(8.0)
    trainer = make_trainer(privacy, EarlyStopping("val_loss"), epochs=1)
    trainer.fit(module, DataLoader(past), loader(later))
    assert set(module.validated_on[0]) == set(range(136, 160))

    trainer.save_checkpoint("model.ckpt")  # Later, only a graph that holds the past can show who trained.
    reopened = DifferentialPrivacy(8.0)
    with nullcontext() if with_the_past else pytest.raises(GraphTrustError, match="trained in earlier snapshots"):
        make_trainer(reopened).test(Watching(), loader(later), ckpt_path="model.ckpt", verbose=False)
    assert ("accuracy_without_training_nodes" in reopened.test_scores) == with_the_past


def test_validation_without_ids_cannot_steer():
    trainer = make_trainer(DifferentialPrivacy(8.0), EarlyStopping("val_loss"))
    with pytest.raises(GraphTrustError, match="monitors `val_loss`"):
        trainer.fit(Plain(), DataLoader(snapshots()), loader(make_graph(ids=False)))


class MeanOfSnapshots(Plain):
    """Each node's weight in the loss is one over the private size of its snapshot."""

    def training_step(self, batch, batch_idx):
        masks = [batch.train_mask & (batch["snapshot"] == t) for t in batch["snapshot"].unique()]
        return sum(self.loss(batch, mask) for mask in masks) / len(masks)


class Evolves(Plain):
    """Later snapshots see a summary of the first."""

    def loss(self, batch, mask):
        first = (batch["snapshot"] == 0)[:, None]
        batch.x = batch.x + ~first * (batch.x * first).sum(0) / 60
        return super().loss(batch, mask)


@pytest.mark.parametrize("module", [MeanOfSnapshots, Evolves])
def test_a_module_that_mixes_nodes_only_over_several_snapshots_is_refused(module):
    with pytest.raises(GraphTrustError, match="not the total"):
        make_trainer(DifferentialPrivacy(8.0)).fit(module(), DataLoader(snapshots()))


def test_snapshots_need_ids():
    graphs = [from_data(make_graph(seed=t, ids=False)).with_nodes(snapshot=torch.full((60,), t)) for t in range(2)]
    data = to_data(stack(graphs))
    with pytest.raises(GraphTrustError, match="give a `node_id`"):
        make_trainer(DifferentialPrivacy(8.0)).fit(Plain(), loader(data))
    with pytest.warns(GraphTrustWarning, match="each row counts as a node"):
        make_trainer(DifferentialPrivacy(8.0), epochs=1).fit(Plain(), GraphDataModule(data))


def test_shards_keep_the_nodes_that_trained_out_of_a_later_snapshot():
    privacy, shards = DifferentialPrivacy(noise_multiplier=9, max_epsilon=9), ShardedUnlearning(num_shards=2)
    trainer = make_trainer(privacy, shards, epochs=1)
    trainer.fit(Plain(), DataLoader(snapshots(2)))
    later = make_graph(seed=7).update({"train_mask": torch.zeros(60, dtype=torch.bool)})
    [scores] = trainer.validate(shards.ensemble, loader(later), verbose=False)
    rest = later.subgraph(later.node_id > 135)
    expected = functional.nll_loss(shards.ensemble(rest.x, rest.edge_index)[rest.val_mask], rest.y[rest.val_mask])
    assert scores["val_loss"] == pytest.approx(expected.item())
