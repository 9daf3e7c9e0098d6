"""A project that imports pytorch_lightning gets what one that imports lightning.pytorch gets."""

import json
import pickle

import lightning.pytorch
import pytest
import pytorch_lightning
import torch
from helpers import same_bits
from idioms import Net, Steps, graph, whole

from lightning_graphtrust.callbacks import DifferentialPrivacy, HashCertificate, ShardedUnlearning, TrustReport

QUIET = {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


class OtherNet(Steps, pytorch_lightning.LightningModule):
    pass


def trainer_of(package, *callbacks, **settings):
    settings = {"logger": False, "accelerator": "cpu", "max_epochs": 3} | QUIET | settings
    return package.Trainer(callbacks=list(callbacks), **settings)


def test_shards_have_the_same_bits_and_the_ensemble_suits_either_trainer():
    (train, test), ensembles = whole(graph()), []
    for package, kind in ((lightning.pytorch, Net), (pytorch_lightning, OtherNet)):
        trainer_of(package, shards := ShardedUnlearning(kind.__name__, 2)).fit(kind(), train)
        shards.forget(nodes=[100])
        ensembles.append(shards.ensemble)
    assert same_bits(*ensembles)
    reopened = pickle.loads(pickle.dumps(ShardedUnlearning.open("OtherNet", OtherNet()).ensemble))
    served = [trainer_of(package).predict(reopened, test)[0] for package in (lightning.pytorch, pytorch_lightning)]
    assert torch.equal(served[0].probabilities, served[1].probabilities) and "100" not in served[0].ids


def test_two_processes_send_their_results_home_and_to_the_report_and_the_logger(tmp_path):
    (train, test), module = whole(graph()), OtherNet()
    privacy, certificate = DifferentialPrivacy(4.0), HashCertificate(3, baseline=False)
    logger = pytorch_lightning.loggers.CSVLogger(tmp_path, version=0)
    callbacks = (privacy, certificate, TrustReport("report"))
    trainer = trainer_of(pytorch_lightning, *callbacks, strategy="ddp_fork", devices=2, logger=logger)
    trainer.fit(module, train)
    assert "privacy_epsilon" in (tmp_path / "lightning_logs" / "version_0" / "metrics.csv").read_text()
    trainer.test(module, test, verbose=False)
    report = json.loads((tmp_path / "report" / "report.json").read_text())
    assert report["privacy"]["epsilon"] == privacy.result.epsilon == pytest.approx(4, abs=0.01)
    assert len(certificate.result.labels) == 24 and "edge_hash" in report["certificates"]


def test_privacy_filters_its_wandb_logger(tmp_path, monkeypatch):
    class Logs(OtherNet):
        def training_step(self, batch, batch_idx):
            self.log("train_loss", loss := super().training_step(batch, batch_idx))
            return loss

    class Run:
        def __init__(self):
            self.sent = set()

        def log(self, metrics, **_):
            self.sent.update(metrics)

    run, logger = Run(), pytorch_lightning.loggers.WandbLogger(save_dir=tmp_path, offline=True)
    monkeypatch.setattr(type(logger), "experiment", run)
    monkeypatch.setattr(type(logger), "name", "offline")
    monkeypatch.setattr(type(logger), "version", "0")
    trainer_of(pytorch_lightning, DifferentialPrivacy(4.0), logger=logger, log_every_n_steps=1).fit(
        Logs(), whole(graph())[0]
    )
    assert "privacy_epsilon" in run.sent and "train_loss" not in run.sent
