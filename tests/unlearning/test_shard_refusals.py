"""Each of these would leave a trace of a forgotten node, or serve the wrong model."""

from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import fit, make_trainer, same_bits
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from plain import Plain, loader, make_graph
from torch import nn
from torch_geometric.nn import GCNConv, PNAConv

from lightning_graphtrust import GraphTrustError, GraphTrustWarning, NodeClassifier
from lightning_graphtrust.callbacks import (
    DifferentialPrivacy,
    PageRankCertificate,
    ShardedUnlearning,
    SmoothingCertificate,
)
from lightning_graphtrust.data import GraphDataModule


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


def capturing(value):
    return lambda: value


class UsesGlobalGraph(Plain):
    def training_step(self, batch, batch_idx):
        return super().training_step(make_graph(), batch_idx)


class ManualOnGlobalGraph(UsesGlobalGraph):
    automatic_optimization = False

    def training_step(self, batch, batch_idx):
        self.manual_backward(super().training_step(batch, batch_idx))
        self.optimizers().step()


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
        (lambda: holding(criterion=partial(nn.functional.cross_entropy, weight=torch.rand(3))), "sets `criterion`"),
        (lambda: holding(weigh=capturing(torch.rand(3))), "sets `weigh`"),
        (lambda: holding(weigh=capturing(SimpleNamespace(shares=torch.rand(3)))), "sets `weigh`"),
        (lambda: holding(helper=SimpleNamespace(nested=[{"mean": np.ones(8)}])), "`helper` holds values"),
        (lambda: holding(teachers=[nn.Linear(8, 3)]), "sets `teachers"),
        (lambda: holding(counts=torch.tensor([5, 3, 9])), "sets `counts`"),
        (lambda: holding(first=GCNConv(8, 8, cached=True)), "cached=True"),
        (lambda: holding(graphs=[make_graph()]), "graph of its own"),
        (UsesGlobalGraph, "same weights on different shards"),
        (ManualOnGlobalGraph, "same weights on different shards"),
        (lambda: holding(shares=np.array([0.2, 0.5, 0.3])), "`shares` holds values"),
        (lambda: holding(first=PNAConv(8, 8, ["mean"], ["identity"], torch.tensor([1, 5, 2]))), "no reset renews"),
        (lambda: holding(on_after_batch_transfer=lambda batch, _: batch), "into the model's forward"),
        (lambda: holding(norm=nn.SyncBatchNorm(8)), "SyncBatchNorm"),
        (lambda: NodeClassifier(arch="label_propagation"), "label propagation"),
        (Plateau, "without validation metrics"),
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
    fit(module, make_graph(), ShardedUnlearning(num_shards=2))
    with pytest.raises(GraphTrustError, match=rf"\.ensemble to trainer\.{stage}"):
        getattr(make_trainer(), stage)(module, loader(make_graph()))
    with pytest.raises(GraphTrustError, match="untrained template"):
        SmoothingCertificate().certify(module, make_graph())
    assert fit(module, make_graph(), validate=True).global_step == 3  # It can still be trained.


def test_checkpoints_and_early_stopping():
    fit(Plain(), make_graph()).save_checkpoint("old.ckpt")
    with pytest.raises(GraphTrustError, match="cannot start from a checkpoint"):
        make_trainer(ShardedUnlearning()).fit(Plain(), loader(make_graph()), ckpt_path="old.ckpt")
    stock = EarlyStopping("val_loss"), LearningRateMonitor(), ModelCheckpoint("saved", monitor="val_loss")
    callback = ShardedUnlearning(num_shards=2)
    with pytest.warns(GraphTrustWarning, match="no effect: LearningRateMonitor\\."):
        trainer = fit(Plain(), make_graph(), callback, *stock, validate=True, logger=CSVLogger("logs"))
    with pytest.raises(GraphTrustError, match="only the untrained template"):
        trainer.save_checkpoint("template.ckpt")
    assert callback.verify().shards == 2 and list(Path().rglob("*.ckpt")) == [Path("old.ckpt")]


@pytest.mark.parametrize("setting", [{"partition": "random"}, {"repair": "zero"}, {"aggregate": "similarity"}])
def test_privacy_allows_nothing_that_ties_shards_together(setting):
    with pytest.raises(GraphTrustError, match="Under privacy"):
        fit(Plain(), make_graph(), ShardedUnlearning(**setting), DifferentialPrivacy(2.0, max_epsilon=3))


@pytest.mark.filterwarnings("ignore:Each private shard")
def test_a_private_store_is_not_repartitioned_and_an_audit_spends_nothing():
    callback = ShardedUnlearning(num_shards=2)
    fit(Plain(), make_graph(), callback, DifferentialPrivacy(2.0, max_epsilon=2))
    with pytest.raises(GraphTrustError, match="cannot be repartitioned"):
        callback.repartition()
    assert "outside ε" in callback.membership_score().statement and callback.privacy_result.epsilon <= 2


def test_the_pagerank_certificate():
    with pytest.raises(GraphTrustError, match=r"(?i)shard"):
        fit(NodeClassifier(arch="ppnp"), make_graph(), ShardedUnlearning(), PageRankCertificate())


def test_there_is_nothing_to_forget_before_a_fit():
    assert ShardedUnlearning().result is None
    with pytest.raises(GraphTrustError, match="no shards yet"):
        ShardedUnlearning().forget([1])


@pytest.mark.parametrize("value", [{"100": "a@example.org"}, np.ones(8), torch.eye(60)])
def test_a_datamodule_does_not_smuggle_an_uncuttable_attribute(value):
    data = make_graph()
    data.extra = value
    with pytest.raises(GraphTrustError, match="`extra`"):
        make_trainer(ShardedUnlearning()).fit(Plain(), GraphDataModule(data))


def test_layers_built_in_setup_and_ordinary_hooks():
    class Hooked(Plain):
        def __init__(self):
            super().__init__()
            self.second = None
            self.example_input_array = (make_graph().x, make_graph().edge_index)

        def setup(self, stage):
            self.second = self.second or GCNConv(8, 3)

        def on_train_epoch_start(self):
            self.losses = []
            self.logger.log_metrics({"epoch": self.current_epoch})

        def training_step(self, batch, batch_idx):
            self.losses.append(super().training_step(batch, batch_idx))
            return self.losses[-1]

    fit(Hooked(), make_graph(), ShardedUnlearning("store", 2))
    reopened = ShardedUnlearning.open("store", Hooked())
    assert len(reopened.forget([101]).shards_retrained) == reopened.verify().receipts == 1


def test_the_module_that_opens_a_store_is_a_template_too():
    fit(Plain(), make_graph(), ShardedUnlearning("store", 2))
    module = Plain()
    callback = ShardedUnlearning.open("store", module)
    with pytest.raises(GraphTrustError, match="untrained template"):
        make_trainer(callback).test(module, loader(make_graph()))
    assert ShardedUnlearning.open("store", module).verify().replayed


@pytest.mark.parametrize("step", ["standardised", "degrees"])
def test_features_from_which_a_forgotten_node_could_be_read(step):
    data = make_graph(200)
    x, degrees = torch.randn(200, 8), data.edge_index[0].bincount(minlength=200).float()
    data.x = (x - x.mean(0)) / x.std(0) if step == "standardised" else torch.cat([x[:, 1:], degrees[:, None]], 1)
    with pytest.raises(GraphTrustError, match=step):
        fit(Plain(), data, ShardedUnlearning(num_shards=2))
