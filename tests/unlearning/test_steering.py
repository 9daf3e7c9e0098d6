"""Validation steers each shard through that shard's own validation nodes, so requests stay exact."""

import copy

import pytest
import torch
from helpers import make_trainer, same_bits
from idioms import IDIOMS, Pooled, molecules
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from plain import Plain, loader, make_graph
from torch_geometric.loader import DataLoader
from torch_geometric.transforms import RandomLinkSplit

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.callbacks import ShardedUnlearning
from lightning_graphtrust.core.hashing import hash_ids


def noisy():
    """Its validation labels are wrong, so the validation loss soon rises."""
    data = make_graph()
    data.y = torch.where(data.val_mask, (data.y + 1) % 3, data.y)
    return data


def sharded(module, training, validation, *callbacks, store=None, epochs=12):
    callback = ShardedUnlearning(store, 2, repair="none")
    make_trainer(callback, *callbacks, epochs=epochs).fit(module, training, validation)
    return callback


class Plateau(Plain):
    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": "val_loss"}}


class ByHand(Plain):
    def on_validation_epoch_end(self):
        self.trainer.should_stop = bool(self.trainer.callback_metrics["val_loss"] > 1.2)


class InTheStep(Plain):
    def training_step(self, batch, batch_idx):
        self.log("val_loss", self.loss(batch, batch.val_mask), batch_size=1)
        return super().training_step(batch, batch_idx)

    def validation_step(self, batch, batch_idx):
        pass


STEERED = {
    "early stopping": (Plain, lambda: [EarlyStopping("val_loss", patience=2)]),
    "best checkpoint": (Plain, lambda: [ModelCheckpoint(monitor="val_loss")]),
    "plateau": (Plateau, list),
    "by hand": (ByHand, list),
    "in the training step": (InTheStep, lambda: [EarlyStopping("val_loss", patience=2)]),
}


@pytest.mark.parametrize(("make", "callbacks"), STEERED.values(), ids=STEERED)
def test_a_validation_node_is_forgotten_exactly(make, callbacks):
    data = noisy()
    before = copy.deepcopy(sharded(make(), loader(data), loader(data), *callbacks(), store="store").ensemble)
    callback = ShardedUnlearning.open("store", make())
    own = [node for node in range(136, 148) if int(hash_ids([str(node)], 0, "shard")[0]) % 2 == 0]
    assert callback.forget([159]).shards_retrained == ()
    assert callback.forget(own).shards_retrained == (0,)
    assert not same_bits(before.members["0"], callback.ensemble.members["0"])
    data = data.subgraph(~torch.isin(data.node_id, torch.tensor([159, *own])))
    assert same_bits(callback.ensemble, sharded(make(), loader(data), loader(data), *callbacks()).ensemble)


def test_the_best_epoch_is_that_of_a_plain_loop():
    data = make_graph()
    data.y[data.val_mask & (torch.arange(60) % 4 == 0)] = 1
    best = ModelCheckpoint(monitor="val_loss")
    served = sharded(Plain(dropout=0.0), loader(data), loader(data), best, epochs=20).ensemble.members["0"]
    own = torch.from_numpy(hash_ids([str(node) for node in range(100, 160)], 0, "shard") % 2 == 0)
    training, validation = data.subgraph(own & data.train_mask), data.subgraph(own & ~data.test_mask)
    module, history = Plain(dropout=0.0), []
    torch.manual_seed(int(hash_ids(["0"], 0, "training")[0]) >> 1)
    for conv in (module.first, module.second):
        conv.lin.reset_parameters()
        conv.reset_parameters()
    optimizer = module.configure_optimizers()
    for _ in range(20):
        optimizer.zero_grad()
        module.training_step(training, 0).backward()
        optimizer.step()
        history.append((float(module.loss(validation, validation.val_mask).detach()), copy.deepcopy(module)))
    epoch = min(range(20), key=lambda each: history[each][0])
    assert 0 < epoch < 19 and same_bits(served, history[epoch][1])


def test_unsteered_shards_do_not_validate():
    data = noisy()
    assert sharded(Plain(), loader(data), loader(data), epochs=2).forget([140]).shards_retrained == ()


def test_validation_nodes_in_a_graph_of_their_own():
    def fitted(data, training):
        return sharded(Plain(), loader(training), loader(data), ModelCheckpoint(monitor="val_loss"), epochs=4)

    data = noisy()
    assert same_bits(fitted(data, data.subgraph(data.train_mask)).ensemble, fitted(data, data).ensemble)
    del data.node_id
    with pytest.raises(GraphTrustError, match="holds another graph"):
        fitted(data, data.subgraph(data.train_mask))


def validating(kind):
    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.criterion(*self.outputs(batch, "val")), batch_size=1)

    return type("Validating", (kind,), {"validation_step": validation_step})


def test_a_validation_graph():
    def fitted(training, validation):
        loaders = DataLoader(training, 8), DataLoader(validation, 8)
        return sharded(validating(Pooled)(2), *loaders, ModelCheckpoint(monitor="val_loss"), epochs=3)

    training, validation = molecules(lambda kind: torch.tensor([kind]))
    callback = fitted(training, validation + training[:1])
    assert len(callback.forget(graphs=["m44"]).shards_retrained) == 1
    callback.forget(graphs=["m0"])
    assert same_bits(callback.ensemble, fitted(training[1:], validation[1:]).ensemble)


def test_a_validation_link():
    def fitted():
        module = validating(type(IDIOMS["Link prediction"]()[0]))(4)
        return sharded(module, loader(training), loader(validation), ModelCheckpoint(monitor="val_loss"), epochs=3)

    split = RandomLinkSplit(0.3, 0.0, is_undirected=True, add_negative_train_samples=False)
    training, validation, _ = split(make_graph(features=6))
    callback, pairs = fitted(), validation.edge_label_index
    shard = torch.tensor([callback.assignment[str(node)] for node in range(100, 160)])
    place = int((shard[pairs[0]] == shard[pairs[1]]).nonzero()[0])
    assert len(callback.forget(edges=[(pairs[:, place] + 100).tolist()]).shards_retrained) == 1
    kept = torch.arange(pairs.size(1)) != place
    validation.edge_label_index, validation.edge_label = pairs[:, kept], validation.edge_label[kept]
    assert same_bits(callback.ensemble, fitted().ensemble) and callback.verify().replayed
