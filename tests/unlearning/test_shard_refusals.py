"""Each of these would leave a trace of a forgotten node, or serve the wrong model."""

import pytest
import torch
from helpers import fit, make_trainer, same_bits
from lightning.pytorch.callbacks import EarlyStopping
from plain import Plain, loader, make_graph
from torch import nn
from torch_geometric.nn import GCNConv

from lightning_graphtrust import GraphTrustError, GraphTrustWarning
from lightning_graphtrust.callbacks import ShardedUnlearning


def trained():
    module = Plain()
    fit(module, make_graph())
    return module


def loaded():
    module = Plain()
    module.load_state_dict(trained().state_dict())
    return module


def holding(**attributes):
    module = Plain()
    for name, value in attributes.items():
        setattr(module, name, value)
    return module


class UsesGlobalGraph(Plain):
    def training_step(self, batch, batch_idx):
        return super().training_step(make_graph(), batch_idx)


class Plateau(Plain):
    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": "val_loss"}}


def prebuilt_optimizer():
    module = Plain()
    optimizer = module.configure_optimizers()
    module.configure_optimizers = lambda: optimizer
    return module


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (trained, "has been trained"),
        (loaded, "trained, frozen or specially initialised"),
        (lambda: holding(first=GCNConv(8, 8).requires_grad_(False)), "frozen"),
        (lambda: holding(prototypes=nn.Parameter(torch.rand(3, 8))), "sets `prototypes`"),
        (lambda: holding(criterion=nn.CrossEntropyLoss(torch.rand(3))), "sets `criterion.weight`"),
        (lambda: holding(counts=torch.tensor([5, 3, 9])), "sets `counts`"),
        (lambda: holding(first=GCNConv(8, 8, cached=True)), "cached=True"),
        (lambda: holding(graphs=[make_graph()]), "graph of its own"),
        (UsesGlobalGraph, "same gradient on different batches"),
        (Plateau, "fixed schedule"),
        (prebuilt_optimizer, "built beforehand"),
    ],
)
def test_modules(make, message):
    with pytest.raises(GraphTrustError, match=message):
        fit(make(), make_graph(), ShardedUnlearning(num_shards=2))


def test_declared_weights_are_stored_and_used_again():
    module, callback = loaded(), ShardedUnlearning("store", 2, independent_weights=True)
    module.first.requires_grad_(False)
    fit(module, make_graph(), callback)
    later = Plain()
    later.first.requires_grad_(False)
    reopened = ShardedUnlearning.open("store", later)
    reopened.forget([101])
    assert all(same_bits(member.first, module.first) for member in reopened.ensemble.members.values())
    assert callback.verify().replayed


def test_lazy_layers_and_module_callbacks():
    class Lazy(Plain):
        def __init__(self):
            super().__init__()
            self.first = GCNConv(-1, 8)

        def configure_callbacks(self):
            return ShardedUnlearning("store", 2)

    fit(Lazy(), make_graph())
    assert ShardedUnlearning.open("store", Lazy()).verify().shards == 2


@pytest.mark.parametrize("stage", ["validate", "test", "predict"])
def test_the_template_points_to_the_ensemble(stage):
    module = Plain()
    trainer = fit(module, make_graph(), ShardedUnlearning(num_shards=2))
    with pytest.raises(GraphTrustError, match=rf"\.ensemble to trainer\.{stage}"):
        getattr(trainer, stage)(module, loader(make_graph()))


def test_checkpoints_and_early_stopping():
    fit(Plain(), make_graph()).save_checkpoint("old.ckpt")
    with pytest.raises(GraphTrustError, match="cannot start from a checkpoint"):
        make_trainer(ShardedUnlearning()).fit(Plain(), loader(make_graph()), ckpt_path="old.ckpt")
    with pytest.warns(GraphTrustWarning, match="no effect: EarlyStopping"):
        fit(Plain(), make_graph(), ShardedUnlearning(num_shards=2), EarlyStopping("val_loss"), validate=True)


def test_there_is_nothing_to_forget_before_a_fit():
    assert ShardedUnlearning().result is None
    with pytest.raises(GraphTrustError, match="no shards yet"):
        ShardedUnlearning().forget([1])
