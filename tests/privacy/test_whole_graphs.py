"""Privacy with one graph as the unit."""

import warnings
from contextlib import nullcontext

import pytest
import torch
from collection import rings_and_stars
from helpers import make_trainer, weights
from lightning.pytorch import LightningModule
from lightning.pytorch.callbacks import EarlyStopping
from torch import nn
from torch.nn import functional
from torch.utils.data import SubsetRandomSampler, WeightedRandomSampler
from torch_geometric.data import Batch, InMemoryDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCNConv, GraphNorm, global_mean_pool

from lightning_graphtrust import GraphClassifier, GraphTrustError, GraphTrustWarning
from lightning_graphtrust.callbacks import DifferentialPrivacy, HashCertificate, SmoothingCertificate
from lightning_graphtrust.data import GraphCollectionDataModule


def featured(count=12):
    return [graph.update({"x": torch.randn(graph.num_nodes, 3)}) for graph in rings_and_stars(count)]


class Pooled(LightningModule):
    """Somebody else's module, without a forward."""

    def __init__(self, middle=None, criterion=functional.cross_entropy, outputs=2):
        super().__init__()
        self.conv, self.head = GCNConv(3, 6), nn.Linear(6, outputs)
        self.middle, self.criterion, self.batches = middle, criterion, []

    def loss(self, batch):
        hidden = self.conv(batch.x, batch.edge_index)
        hidden = self.middle(hidden, batch.batch) if self.middle else hidden
        return self.criterion(self.head(global_mean_pool(hidden.relu(), batch.batch, batch.num_graphs)), batch.y)

    def training_step(self, batch, batch_idx):
        self.batches.append(batch.clone())
        return self.loss(batch)

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.loss(batch), batch_size=batch.num_graphs)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)


def stock(arch):
    return GraphClassifier(3, 2, arch, 8, lr=1.0, dropout=0.0, optimizer="sgd")


def one_step(module, graphs, **settings):
    before, privacy = weights(module), DifferentialPrivacy(noise_multiplier=1, clip_norm=0.5, denominator=1, **settings)
    with warnings.catch_warnings():
        warnings.simplefilter("error", GraphTrustWarning)  # So it takes the single pass.
        make_trainer(privacy, epochs=1).fit(module, DataLoader(graphs, batch_size=5, shuffle=True))
    assert (
        privacy.result.steps == 1
        and privacy.result.unit == "graph"
        and "each training graph" in privacy.result.statement
    )
    return before - weights(module)


@pytest.mark.parametrize(
    ("make", "gradients"),
    [(lambda: stock("gin"), "auto"), (lambda: stock("gcn"), "auto"), (Pooled, "auto"), (Pooled, "loop")],
)
def test_a_step_is_the_sum_of_clipped_gradients_of_labelled_graphs(no_noise, make, gradients):
    graphs, module, expected = featured(), make(), 0
    graphs[0].y, graphs[1].x = torch.tensor([-1]), graphs[1].x * 1e6
    module.private = True
    for graph in graphs[1:]:
        loss = module.training_step(Batch.from_data_list([graph]), 0)
        gradient = torch.cat([g.flatten() for g in torch.autograd.grad(loss, module.parameters())])
        expected += gradient * min(1, 0.5 / gradient.norm())
    module.batches = []
    torch.testing.assert_close(one_step(module, graphs, gradients=gradients), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("size", [1e4, 3e38])
def test_a_hostile_graph_moves_the_sum_by_at_most_the_clipping_norm(no_noise, size):
    graphs, steps = featured(), []
    graphs[0].x = graphs[0].x.sign() * size
    for start in (0, 1):
        torch.manual_seed(0)
        steps.append(one_step(stock("gin"), graphs[start:]))
    assert steps[1].norm() > 0.1 and (steps[0] - steps[1]).norm() <= 0.5 * (1 + 1e-4)


@pytest.mark.parametrize("typed", [lambda y: torch.tensor([[float(y)]]), float, lambda y: torch.eye(5)[[y]]])
@pytest.mark.parametrize("weight", [1.0, 100.0])
def test_a_weighted_mean_is_found_however_the_labels_are_typed(typed, weight):
    def criterion(scores, y):
        classes = y.argmax(1) if y.shape[1:] == (5,) else y.view(-1).long()
        return functional.cross_entropy(scores, classes, scores.new_tensor([1, 1, 1, weight, 1]))

    graphs = [graph.update({"y": typed(number % 5)}) for number, graph in enumerate(featured())]
    with nullcontext() if weight == 1 else pytest.raises(GraphTrustError, match="not the total"):
        make_trainer(DifferentialPrivacy(noise_multiplier=1), epochs=1).fit(
            Pooled(None, criterion, 5), DataLoader(graphs)
        )


def test_a_mean_over_the_targets_that_are_known_is_refused():
    graphs = [graph.update({"y": torch.rand(1, 3).round()}) for graph in featured()]
    graphs[7].y[0, 1] = torch.nan
    module = Pooled(None, lambda scores, y: functional.mse_loss(scores[y == y], y[y == y]), 3)
    with pytest.raises(GraphTrustError, match="not the total"):
        make_trainer(DifferentialPrivacy(noise_multiplier=1)).fit(module, DataLoader(graphs))


def test_regression_with_a_layer_that_normalises_each_graph():
    graphs = [
        graph.update({"y": torch.randn(1, 3), "edge_attr": torch.rand(graph.num_edges, 2)}) for graph in featured()
    ]
    privacy = DifferentialPrivacy(2.0)
    make_trainer(privacy).fit(Pooled(GraphNorm(6), functional.mse_loss, outputs=3), DataLoader(graphs))
    assert privacy.result.steps == 3


def test_steps_draw_their_own_graphs_from_the_samplers_subset():
    graphs = [graph.update({"graph_id": str(number)}) for number, graph in enumerate(featured(60))]
    module, privacy = Pooled(), DifferentialPrivacy(noise_multiplier=2, sample_rate=0.5)
    make_trainer(privacy, epochs=6).fit(module, DataLoader(graphs, 4, sampler=SubsetRandomSampler(range(40))))
    drawn = [tuple(map(int, batch.graph_id)) for batch in module.batches]
    assert privacy.result.ledger == ((2.0, 0.5, 6),) and len(set(drawn)) == 6
    assert max(map(max, drawn)) < 40 and abs(sum(map(len, drawn)) - 120) < 45


@pytest.mark.parametrize("certificate", [SmoothingCertificate(edge_noise=(0.4, 0.5)), HashCertificate()])
def test_training_noise_stays_within_each_graph(certificate):
    module, graphs = Pooled(), featured()
    module.forward = lambda data: module.head(global_mean_pool(module.conv(data.x, data.edge_index), data.batch))
    make_trainer(DifferentialPrivacy(8.0), certificate, epochs=1).fit(module, DataLoader(graphs))
    batch = module.batches[0]
    assert not torch.equal(batch.edge_index, Batch.from_data_list(graphs).edge_index)
    assert torch.equal(*batch.batch[batch.edge_index]) and batch.num_graphs == 12


def test_the_stock_module_learns_and_may_stop_early():
    data, privacy = GraphCollectionDataModule(rings_and_stars(400)), DifferentialPrivacy(8.0)
    module = GraphClassifier(hidden_channels=8, lr=0.05, num_layers=1, dropout=0.0, pooling="max")
    trainer = make_trainer(privacy, EarlyStopping("val_loss"), epochs=30, check_val_every_n_epoch=15)
    trainer.fit(module, data)
    assert trainer.test(module, data, verbose=False)[0]["test_accuracy"] > 0.7
    assert privacy.result.steps == 30 and privacy.test_scores == {}


class Stored(InMemoryDataset):
    def __init__(self, transform=None):
        super().__init__(transform=transform)
        self.data, self.slices = self.collate(featured())


def test_validation_on_training_graphs_cannot_steer():
    graphs = Stored()

    def fit(validation):
        trainer = make_trainer(DifferentialPrivacy(2.0), EarlyStopping("val_loss"), epochs=1)
        trainer.fit(Pooled(), DataLoader(graphs[:8]), DataLoader(validation))

    fit(graphs[8:])
    for validation in (graphs[7:], [graph.clone() for graph in graphs[:8]]):
        with pytest.raises(GraphTrustError, match="monitors `val_loss`"):
            fit(validation)


class OverBatch(nn.BatchNorm1d):
    def forward(self, hidden, batch):
        return super().forward(hidden)


def each(**attributes):
    return DataLoader([graph.update(attributes) for graph in featured()])


REFUSED = {
    "batch norm": ({"module": lambda: Pooled(OverBatch(6))}, "normalises over the whole batch"),
    "centring": ({"module": lambda: Pooled(lambda h, batch: h - h.mean(0))}, "not the total"),
    "class weights": ({"module": lambda: Pooled(None, nn.CrossEntropyLoss(torch.tensor([1.0, 3])))}, "not the total"),
    "splits": ({"num_splits": 4}, "its own unit"),
    "one id twice": ({"loader": lambda: each(graph_id="a")}, "12 times"),
    "oversampling": ({"loader": lambda: DataLoader(featured() + featured(2) * 3)}, "same graph several times"),
    "not finite": ({"loader": lambda: each(weight=torch.tensor([torch.nan]))}, "NaN or infinite"),
    "weighted sampler": (
        {"loader": lambda: DataLoader(featured(), sampler=WeightedRandomSampler([1] * 12, 4))},
        "weighted or custom sampler",
    ),
    "random transform": (
        {"loader": lambda: DataLoader(Stored(lambda graph: graph.update({"x": torch.rand_like(graph.x)})))},
        "random transform",
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refusals(case):
    settings, message = REFUSED[case]
    privacy = DifferentialPrivacy(noise_multiplier=1, num_splits=settings.get("num_splits", "singleton"))
    with pytest.raises(GraphTrustError, match=message):
        make_trainer(privacy).fit(settings.get("module", Pooled)(), settings.get("loader", each)())
    assert privacy.result is None
