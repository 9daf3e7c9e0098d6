"""W&B is sent only those validation scores that are free of training data."""

from unittest import mock

import pytest
from collection import rings_and_stars
from helpers import make_trainer
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import WandbLogger
from plain import Plain, loader, make_graph

from lightning_graphtrust import GraphClassifier, GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import DifferentialPrivacy, TrustReport
from lightning_graphtrust.data import GraphCollectionDataModule

pytestmark = pytest.mark.filterwarnings("ignore::lightning_graphtrust.errors.GraphTrustWarning")


class Offline(WandbLogger):
    """Notes the names that it would send, and starts no client."""

    experiment = mock.MagicMock()

    def __init__(self):
        super().__init__()
        self.sent = set()

    def log_metrics(self, metrics, step=None):
        self.sent |= metrics.keys()


class Gap(Plain):
    last = 0.0

    def training_step(self, batch, batch_idx):
        loss = super().training_step(batch, batch_idx)
        self.last = loss.item()
        return loss

    def validation_step(self, batch, batch_idx):
        loss = self.loss(batch, batch.val_mask)
        self.log_dict({"val/loss": loss, "val/gap": loss - self.last}, batch_size=1)


class GapFromHook(Gap):
    training_step = Plain.training_step

    def on_train_batch_end(self, outputs, batch, batch_idx):
        self.last = outputs["loss"].item()


class GapFromLogs(Plain):
    def training_step(self, batch, batch_idx):
        self.log("train_loss", loss := super().training_step(batch, batch_idx), batch_size=1)
        return loss

    def validation_step(self, batch, batch_idx):
        loss, last = self.loss(batch, batch.val_mask), self.trainer.callback_metrics.get("train_loss", 0.0)
        self.log_dict({"val/loss": loss, "val/gap": loss - last}, batch_size=1)


@pytest.fixture(autouse=True)
def without_media(monkeypatch):
    monkeypatch.setattr("wandb.Artifact", mock.MagicMock())
    monkeypatch.setattr("lightning_graphtrust.report.upload._media", lambda report: ())
    monkeypatch.setattr("lightning_graphtrust.report.charts.charts_of", lambda report: ())


@pytest.mark.parametrize(
    ("make", "marked", "opted_in", "expected"),
    [
        (NodeClassifier, True, False, {"val_loss", "val_accuracy", "val_macro_f1", "val_auroc"}),
        (Gap, True, False, {"val_loss"}),
        (GapFromHook, True, False, {"val_loss"}),
        (GapFromLogs, True, False, {"val_loss"}),
        (Plain, False, False, set()),
        (Plain, False, True, {"val_loss"}),
    ],
)
def test_validation_scores(make, marked, opted_in, expected):
    module, logger, data = make(), Offline(), make_graph()
    callbacks = DifferentialPrivacy(noise_multiplier=1), TrustReport("out", include_uncovered=opted_in)
    trainer = make_trainer(*callbacks, logger=logger, epochs=1)
    trainer.fit(
        module, loader(data), loader(data if marked else data.clone().update({"train_mask": None, "node_id": None}))
    )
    trainer.test(module, loader(data), verbose=False)
    assert {name.replace("/", "_") for name in logger.sent if name.startswith("val")} == expected
    assert "privacy_epsilon" in logger.sent


@pytest.mark.parametrize("level", ["node", "graph"])
def test_a_later_validation_that_may_see_training_data_is_withheld_and_marked(level):
    privacy, report, logger = DifferentialPrivacy(noise_multiplier=1), TrustReport("out"), Offline()
    if level == "node":
        module, data, later = NodeClassifier(), loader(make_graph()), [report]
    else:
        data = GraphCollectionDataModule(rings_and_stars()).train_dataloader()
        module, later = GraphClassifier(), [privacy, report]
    make_trainer(privacy, report, epochs=1).fit(module, data)
    trainer = make_trainer(*later, logger=logger)
    trainer.validate(module, data, verbose=False)
    trainer.test(module, data, verbose=False)
    assert "privacy_epsilon" in logger.sent and not any(name.startswith("val") for name in logger.sent)
    assert "validation" in report.result["outside_epsilon"]


class GapFromEpoch(Gap):
    def training_step(self, batch, batch_idx):
        loss = Plain.training_step(self, batch, batch_idx)
        self.kept = loss.item()
        return loss

    def on_train_epoch_end(self):
        self.last = self.kept


@pytest.mark.parametrize("make", [GapFromHook, GapFromEpoch])
def test_a_loss_that_a_hook_keeps_cannot_steer(make):
    def fit(metric):
        trainer = make_trainer(DifferentialPrivacy(noise_multiplier=1), EarlyStopping(metric))
        trainer.fit(make(), loader(make_graph()), loader(make_graph()))

    fit("val/loss")
    with pytest.raises(GraphTrustError, match="monitors `val/gap`"):
        fit("val/gap")


def test_wandb_is_limited_without_a_report():
    trainer = make_trainer(DifferentialPrivacy(noise_multiplier=1), logger=(logger := Offline()), log_every_n_steps=1)
    trainer.fit(module := GapFromLogs(), loader(make_graph()), loader(make_graph()))
    trainer.test(module, loader(make_graph()), verbose=False)
    assert {"val/loss", "privacy_epsilon"} <= logger.sent and not logger.sent & {
        "train_loss",
        "val/gap",
        "test_accuracy",
    }


def test_the_trials_run_no_hook_that_acts_on_the_real_optimizer():
    class Halving(Plain):
        def on_train_epoch_end(self):
            self.optimizers().param_groups[0]["lr"] /= 2

    trainer = make_trainer(DifferentialPrivacy(noise_multiplier=1), EarlyStopping("val_loss"), epochs=2)
    trainer.fit(Halving(lr=1.0), loader(make_graph()), loader(make_graph()))
    assert trainer.optimizers[0].param_groups[0]["lr"] == 0.25


@pytest.mark.parametrize("split", ["train", "val"])
def test_a_fit_that_validates_on_training_graphs_is_marked(split):
    data, report = GraphCollectionDataModule(rings_and_stars(60)), TrustReport("out")
    trainer = make_trainer(DifferentialPrivacy(noise_multiplier=1), report, epochs=1)
    trainer.fit(GraphClassifier(), data.train_dataloader(), getattr(data, f"{split}_dataloader")())
    assert ("validation" in report.result["outside_epsilon"]) == (split == "train")
