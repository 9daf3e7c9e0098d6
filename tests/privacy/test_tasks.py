"""Other tasks, loaders and layers: one hostile unit moves a step by at most the clipping norm."""

import warnings

import pytest
import torch
from helpers import fit, make_trainer, weights
from idioms import Binary, Hetero, Net, OneHop, Pooled, Regression, Sage, Seeds, graph, molecules, papers_and_authors
from plain import Plain, loader, make_graph
from torch import nn
from torch.nn import functional
from torch_geometric.loader import DataLoader, NodeLoader
from torch_geometric.nn import MLP, SAGEConv, to_hetero

from lightning_graphtrust import GraphTrustError, GraphTrustWarning, NodeClassifier
from lightning_graphtrust.callbacks import DifferentialPrivacy, ShardedUnlearning

CLIP = 0.05


class Descends:
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)


def kind(*bases, **methods):
    return type("Module", (Descends, *bases), methods)


def step(make, train, trainer=None, **settings):
    """The clipped sum, by the single pass unless the settings ask for the loop."""
    torch.manual_seed(0)
    module = make()
    privacy = DifferentialPrivacy(noise_multiplier=1, clip_norm=CLIP, denominator=1, **settings)
    before = weights(module)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*one pass per subgraph", GraphTrustWarning)
        make_trainer(privacy, epochs=1, limit_val_batches=0, **trainer or {}).fit(module, train)
    return before - weights(module)


def sampled(data):
    return NodeLoader(data, OneHop(data), input_nodes=data.train_mask, batch_size=16)


def sparse(data):
    return loader(data.clone().update({"x": data.x.to_sparse()}))


def stock(arch):
    return lambda: NodeClassifier(6, 3, arch, 4, lr=1.0, dropout=0.0, weight_decay=0.0, optimizer="sgd")


def one_hot(y):
    return functional.one_hot(y, 3).float()


NODES = {
    "regression": (lambda: kind(Regression, Net)(1), lambda y: y[:, None] / 3, loader),
    "multi-label": (kind(Binary, Net), lambda y: 1 - one_hot(y), loader),
    "one logit": (lambda: kind(Binary, Net)(1), lambda y: (y[:, None] > 0).float(), loader),
    "a sampler": (kind(Seeds), torch.clone, sampled),
    "a slice of seeds": (kind(Seeds), torch.clone, loader),
    "compiled": (lambda: torch.compile(kind(Net)(), backend="eager"), torch.clone, loader),
    "sparse features": (stock("sage"), torch.clone, sparse),
}


@pytest.mark.parametrize("case", NODES)
def test_a_hostile_node(no_noise, case):
    make, label, load = NODES[case]
    data = graph()
    star = torch.stack([torch.zeros(119).long(), torch.arange(1, 120)])
    data.edge_index, data.y = torch.cat([data.edge_index, star, star.flip(0)], 1).unique(dim=1), label(data.y)
    data.x[0] = 1e5 * torch.tensor([-1.0, 1, 1, -1, 1, -1])
    moved = step(make, load(data)) - (without := step(make, load(data.subgraph(torch.arange(1, 120)))))
    assert moved.norm() <= CLIP * (1 + 1e-3) and without.norm() > 10 * CLIP


@pytest.mark.parametrize(
    ("make", "label"),
    [
        (lambda: kind(Regression, Pooled)(1), lambda y: torch.tensor([[y + 0.5]])),
        (lambda: kind(Binary, Pooled)(2), lambda y: torch.tensor([[y, 1.0]])),
    ],
    ids=["regression", "multi-label"],
)
def test_a_hostile_graph(no_noise, make, label):
    graphs = molecules(label)[0]
    graphs[0].x = 1e5 * torch.randn_like(graphs[0].x)
    moved = step(make, DataLoader(graphs, 8)) - (without := step(make, DataLoader(graphs[1:], 8)))
    assert moved.norm() <= CLIP * (1 + 1e-3) and without.norm() > 10 * CLIP


def heterogeneous(data):
    module = kind(Hetero)()
    module.conv = to_hetero(Sage(), data.metadata())
    module(data.x_dict, data.edge_index_dict)  # It gives the lazy layers their shapes.
    return module


def test_a_labelled_node_is_clipped_with_its_neighbours_of_other_types(no_noise):
    data = papers_and_authors()
    data["author", "writes", "paper"].edge_index = torch.stack([torch.arange(200) % 29, torch.arange(200) % 120])
    data["paper", "rev_writes", "author"].edge_index = data["writes"].edge_index.flip(0)
    data["paper"].x[0] = 1e5
    torch.manual_seed(0)
    module, expected = heterogeneous(data), 0
    for paper in range(72):
        authors = data["writes"].edge_index[0, data["writes"].edge_index[1] == paper]
        unit = data.subgraph({"paper": torch.tensor([paper]), "author": authors})
        unit["cites"].edge_index = torch.zeros(2, 1, dtype=torch.long)
        parts = torch.autograd.grad(module.training_step(unit, 0), module.parameters(), materialize_grads=True)
        gradient = torch.cat([part.flatten() for part in parts])
        expected += gradient * CLIP / max(CLIP, gradient.norm())
    torch.testing.assert_close(step(lambda: heterogeneous(data), loader(data)), expected, rtol=0, atol=1e-5)


def test_only_the_labelled_type_is_said_to_be_protected_and_is_withheld():
    data, privacy = papers_and_authors(), DifferentialPrivacy(noise_multiplier=1)
    (trainer := make_trainer(privacy, epochs=1)).fit(module := heterogeneous(data), loader(data))
    assert "Only nodes of the type 'paper' are protected" in privacy.result.statement
    module.predict_step = lambda batch: (batch["paper"].num_nodes, batch["author"].num_nodes)
    assert trainer.predict(module, loader(data)) == [(48, 30)]


def test_a_samplers_seeds_are_withheld_from_a_graph_without_masks():
    data, module, seen = graph().update({"node_id": None}), Seeds(), []
    rows = {split: data.pop(f"{split}_mask").nonzero().view(-1) for split in ("train", "val", "test")}
    train, test = (NodeLoader(data, OneHop(data), input_nodes=rows[each], batch_size=16) for each in ("train", "test"))
    (trainer := make_trainer(privacy := DifferentialPrivacy(noise_multiplier=1), epochs=1)).fit(module, train)
    module.on_test_batch_start = lambda batch, number: seen.append((batch.batch_size, sorted(batch.n_id.tolist())))
    trainer.test(module, test, verbose=False)
    assert seen[-1] == (24, list(range(72, 120))) and privacy.covers_results


def test_coupling_that_only_real_values_bring_out_takes_the_loop(no_noise):
    def training_step(self, batch, batch_idx):
        losses = functional.cross_entropy(self.scores(batch), batch.y, reduction="none")
        weight = torch.where(batch.age >= 65, 1000.0, 1.0)
        return (weight * losses).sum() / weight.sum()

    data, make = (
        graph().update({"age": torch.where(torch.arange(120) == 0, 70.0, 30.0)}),
        kind(Net, training_step=training_step),
    )
    with pytest.raises(GraphTrustWarning, match="on some of the data's values"):
        step(make, loader(data))
    torch.manual_seed(0)
    before = weights(module := make())
    with pytest.warns(GraphTrustWarning):
        fit(module, data, DifferentialPrivacy(noise_multiplier=1, clip_norm=CLIP, denominator=1), epochs=1)
    moved = before - weights(module) - step(make, loader(data.subgraph(torch.arange(1, 120))))
    assert moved.norm() <= CLIP * (1 + 1e-3)


ROW_READERS = {
    "plainly": lambda self, batch: batch.n_id,
    "while training": lambda self, batch: batch["n_id"] if self.training else 0 * batch.y,
    "coarsely": lambda self, batch: batch.n_id // 2,
    "against a threshold": lambda self, batch: (batch.n_id < 35).long(),
    "where no trial reaches": lambda self, batch: batch.n_id if self.trainer.max_epochs else None,
}


@pytest.mark.parametrize("how", ROW_READERS)
@pytest.mark.parametrize("guarantee", [lambda: DifferentialPrivacy(2.0), lambda: ShardedUnlearning(num_shards=2)])
def test_no_step_learns_from_row_numbers(how, guarantee):
    def scores(self, batch):
        return self(batch.x + self.table(ROW_READERS[how](self, batch)), batch.edge_index)

    module = kind(Seeds, scores=scores)()
    module.table = nn.Embedding(200, 6)
    before = weights(module)
    with pytest.raises((GraphTrustError, AttributeError) if "no trial" in how else GraphTrustError, match="n_id"):
        make_trainer(guarantee()).fit(module, sampled(graph()))
    assert torch.equal(weights(module), before)


def test_a_graphs_own_n_id_stays_with_its_node(no_noise):
    def make():
        module = kind(Seeds, scores=lambda self, batch: self(batch.x + self.table(batch.n_id), batch.edge_index))()
        module.table = nn.Embedding(200, 6)
        return module

    data = graph().update({"n_id": torch.arange(120)})
    moved = torch.sub(
        *(step(make, sampled(each), gradients="loop") for each in (data, data.subgraph(torch.arange(1, 120))))
    )
    assert 0 < moved.norm() <= CLIP * (1 + 1e-3)


def test_unset_settings_suit_privacy_and_follow_the_checkpoint_and_the_store():
    unset, chosen, privacy = NodeClassifier(), NodeClassifier(8, 3, lr=0.5), DifferentialPrivacy(2.0)
    fit(unset, make_graph(), privacy, epochs=1).save_checkpoint("private.ckpt")
    fit(chosen, make_graph(), DifferentialPrivacy(2.0), epochs=1)
    assert (unset.hparams["arch"], unset.hparams["weight_decay"], privacy.result.clip_norm) == ("linear", 0, 0.3)
    assert (chosen.hparams["arch"], chosen.hparams["lr"], chosen.net.dropout) == ("gcn", 0.5, 0)
    make_trainer().test(loaded := NodeClassifier(), loader(make_graph()), ckpt_path="private.ckpt", verbose=False)
    assert torch.equal(weights(loaded), weights(unset))
    shards = ShardedUnlearning("store", num_shards=1)
    fit(NodeClassifier(), make_graph(), DifferentialPrivacy(2.0, max_epsilon=3), shards, epochs=1)
    assert torch.equal(weights(ShardedUnlearning.open("store", NodeClassifier()).ensemble), weights(shards.ensemble))


def test_neighbour_weights_learn_from_self_loops(no_noise):
    module = kind(Net)()
    module.conv = SAGEConv(6, 3)
    neighbours, own = (layer.weight.detach().clone() for layer in (module.conv.lin_l, module.conv.lin_r))
    fit(module, graph(), DifferentialPrivacy(noise_multiplier=1, denominator=1), epochs=1)
    torch.testing.assert_close(module.conv.lin_l.weight - neighbours, module.conv.lin_r.weight - own)
    assert (module.conv.lin_l.weight - neighbours).norm() > 1


def test_gradient_clip_val_acts_on_the_noised_gradient(replay):
    steps = []
    for limit in (None, 0.01):
        replay()
        steps.append(step(kind(Net), loader(graph()), {"gradient_clip_val": limit}))
    torch.testing.assert_close(steps[1], steps[0] * 0.01 / steps[0].norm())


def test_batch_norm_is_swapped_on_request():
    def make():
        module = kind(Net, forward=lambda self, x, edge_index: self.conv(x))()
        module.conv = nn.Sequential(MLP([6, 8, 8]), nn.BatchNorm1d(8), nn.Linear(8, 3))
        return module

    with pytest.raises(GraphTrustError, match="replace_batch_norm=True"):
        fit(make(), graph(), DifferentialPrivacy(2.0))
    trainer = fit(module := make(), graph(), DifferentialPrivacy(2.0, replace_batch_norm=True), epochs=1)
    assert sum(isinstance(layer, nn.LayerNorm) for layer in module.modules()) == 2
    trainer.save_checkpoint("swapped.ckpt")
    later = make_trainer(DifferentialPrivacy(2.0, replace_batch_norm=True))
    later.test(loaded := make(), loader(graph()), ckpt_path="swapped.ckpt", verbose=False)
    assert torch.equal(weights(loaded), weights(module))


@pytest.mark.parametrize("through_data", [False, True])
def test_a_step_that_changes_its_batch_does_not_change_the_next(through_data):
    class Doubles(Plain):
        def training_step(self, batch, batch_idx):
            self.seen = [*getattr(self, "seen", ()), float(batch.x.max())]
            (batch.x.data if through_data else batch.x).mul_(2)
            return super().training_step(batch, batch_idx)

    fit(module := Doubles(), make_graph(), DifferentialPrivacy(noise_multiplier=1), epochs=4)
    assert module.seen == [1] * 4


def test_settings_that_hurt_are_named():
    module = type(
        "Module", (Plain,), {"configure_optimizers": lambda s: torch.optim.Adam(s.parameters(), weight_decay=0.01)}
    )
    with pytest.warns(GraphTrustWarning, match=r"dropout of 0.5 \(try 0\), lr=0.001 \(try 0.04\), weight_decay=0.01"):
        fit(module(dropout=0.5), make_graph(), DifferentialPrivacy(2.0), epochs=25)
