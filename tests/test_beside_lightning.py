"""Each combination of guarantees beside Lightning's own callbacks, in both orders, and across a resume."""

from pathlib import Path

import pytest
import torch
from helpers import fit, make_trainer, same_bits
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from plain import loader, make_graph

from lightning_graphtrust import GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import (
    DifferentialPrivacy,
    HashCertificate,
    PageRankCertificate,
    ShardedUnlearning,
    SmoothingCertificate,
    TrustReport,
)

pytestmark = pytest.mark.filterwarnings("ignore::lightning_graphtrust.errors.GraphTrustWarning")
MAKE = {
    "privacy": lambda: DifferentialPrivacy(noise_multiplier=3.0, max_epsilon=20),
    "smoothing": lambda: SmoothingCertificate(samples=30, seed=0, baseline=False),
    "edge_hash": lambda: HashCertificate(3, baseline=False),
    "pagerank": lambda: PageRankCertificate(strength=9, baseline=False),
    "robust": lambda: PageRankCertificate(strength=9, robust_loss="cem", baseline=False),
    "shards": lambda: ShardedUnlearning(num_shards=2),
}


def stock(folder):
    checkpoint = ModelCheckpoint(folder, monitor="val_loss", save_last=True)
    return [checkpoint, EarlyStopping("val_loss", patience=10), LearningRateMonitor()]


def model(names):
    return NodeClassifier(8, 3, "ppnp" if "pagerank" in names or "robust" in names else "gcn", 8, dropout=0.0)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("names", ["privacy smoothing", "privacy edge_hash", "privacy pagerank", "smoothing", "robust"])
def test_a_fit_resumes_and_is_certified(names, order):
    def callbacks():
        report = TrustReport("out")
        return [*(MAKE[name]() for name in names.split()), *stock("saved"), report][::order], report

    data, logger = make_graph(), CSVLogger("logs", version=0)
    fit(model(names), data, *callbacks()[0], validate=True, logger=logger, log_every_n_steps=1)
    assert ",lr-" in Path(logger.log_dir, "metrics.csv").read_text()

    (resumed, report), module = callbacks(), model(names)
    trainer = make_trainer(*resumed, epochs=5, logger=CSVLogger("logs"))
    trainer.fit(module, loader(data), loader(data), ckpt_path="saved/last.ckpt", weights_only=True)
    trainer.test(module, loader(data), verbose=False)
    [certificate] = report.result["certificates"].values()
    assert trainer.global_step == 5 and not certificate["stale"] and certificate["num_nodes"] == 12
    assert (report.result["privacy"] or {}).get("ledger") == ([[3.0, 1.0, 5]] if "privacy" in names else None)


def test_the_best_checkpoint_does_not_give_spent_privacy_back():
    privacy, checkpoint, module = MAKE["privacy"](), ModelCheckpoint("saved", monitor="val_loss"), model("")
    fit(module, make_graph(), privacy, checkpoint, validate=True, epochs=1)
    early = checkpoint.best_model_path
    trainer = fit(module, make_graph(), privacy, validate=True, epochs=3)
    trainer.test(module, loader(make_graph()), ckpt_path=early, weights_only=True, verbose=False)
    assert privacy.result.steps == 4


@pytest.mark.parametrize("names", ["shards", "shards smoothing", "shards edge_hash", "shards edge_hash privacy"])
def test_lightnings_callbacks_save_no_shard_and_their_order_does_not_matter(names):
    data, ensembles = make_graph(), []
    for order in (1, -1):
        guarantees, report = [MAKE[name]() for name in names.split()], TrustReport("out")
        callbacks = [*guarantees, *stock("saved"), report][::order]
        trainer = fit(model(names), data, *callbacks, validate=True, logger=CSVLogger("logs"))
        trainer.test(guarantees[0].ensemble, loader(data), verbose=False)
        ensembles.append(guarantees[0].ensemble)
    assert not list(Path().rglob("*.ckpt"))
    assert same_bits(*ensembles) != ("privacy" in names)

    guarantees[0].forget([100, 159])  # A training node and a test node.
    for certificate in guarantees[1:2]:
        assert report.result["certificates"][certificate.role]["stale"]
        assert certificate.result.rows().ids == [str(node) for node in range(148, 159)]
        trainer.test(guarantees[0].ensemble, loader(data), verbose=False)
        assert not report.result["certificates"][certificate.role]["stale"]


def test_shards_do_not_start_from_a_checkpoint():
    fit(model(""), make_graph()).save_checkpoint("plain.ckpt")
    with pytest.raises(GraphTrustError, match="checkpoint"):
        make_trainer(MAKE["shards"](), epochs=5).fit(model(""), loader(make_graph()), ckpt_path="plain.ckpt")


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("names", "sharding", "message"),
    [
        ("pagerank", {}, "mean of softmaxes"),
        ("robust privacy", None, "cannot be private"),
        ("smoothing edge_hash", None, "at once"),
        ("smoothing edge_hash", {}, "at once"),
        ("smoothing edge_hash privacy", None, "at once"),
        ("privacy", {"partition": "gpfb_sr"}, "partition"),
        ("privacy", {"partition": "random"}, "partition"),
        ("privacy", {"repair": "mixup"}, "repair"),
        ("privacy", {"aggregate": "similarity"}, "Similarity"),
    ],
)
def test_what_cannot_hold_is_refused_before_the_first_step(names, sharding, message, order):
    callbacks = [MAKE[name]() for name in names.split()]
    callbacks += [] if sharding is None else [ShardedUnlearning("store", 2, **sharding)]
    trainer = make_trainer(*callbacks[::order])
    with pytest.raises(GraphTrustError, match=message):
        trainer.fit(model(names), loader(make_graph()))
    assert trainer.global_step == 0 and not Path("store/manifest.json").exists()


@pytest.mark.cuda
@pytest.mark.parametrize("names", ["", "privacy smoothing", "shards edge_hash", "shards smoothing privacy"])
def test_on_cuda(names):
    guarantees, module, data = [MAKE[name]() for name in names.split()], model(names), make_graph()
    trainer = fit(module, data, *guarantees, accelerator="cuda", devices=1, epochs=30)
    [scores] = trainer.test(guarantees[0].ensemble if "shards" in names else module, loader(data), verbose=False)
    assert torch.tensor(scores["test_loss"]).isfinite() and all(each.result for each in guarantees)
    assert "privacy" in names or scores["test_accuracy"] > 0.7
