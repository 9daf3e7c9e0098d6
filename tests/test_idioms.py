"""Other people's projects, unedited, under each guarantee. The manual's table says which work and which are refused."""

import re
from pathlib import Path

import pytest
import pytorch_lightning
from idioms import IDIOMS
from lightning.pytorch import LightningModule

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.callbacks import DifferentialPrivacy, ShardedUnlearning, SmoothingCertificate
from lightning_graphtrust.integration.packages import package_of

GUARANTEES = {
    "privacy": lambda: DifferentialPrivacy(noise_multiplier=0.05),
    "smoothing": lambda: SmoothingCertificate((0.0, 0.1), samples=40, pre_samples=5, baseline=False, seed=0),
    "shards": lambda: ShardedUnlearning("store", 2),
}
# What each refusal must name.
REFUSED = {
    ("Node regression", "smoothing"): "regression",
    ("Multi-label nodes", "smoothing"): "multi-label",
    ("Graph regression on one column of `y`", "smoothing"): "regression",
    ("Multi-label graphs", "smoothing"): "multi-label",
    **{(name, each): "(?i)link prediction" for name in IDIOMS if "Link" in name for each in ("privacy", "smoothing")},
    ("BatchNorm", "privacy"): "BatchNorm",
    **{("`GCNConv(cached=True)`", name): "cached=True" for name in GUARANTEES},
}
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


@pytest.mark.parametrize("guarantee", GUARANTEES)
@pytest.mark.parametrize("name", IDIOMS)
def test_it_learns_or_is_refused_before_the_first_step(name, guarantee):
    module, data = IDIOMS[name]()
    if isinstance(data, pytorch_lightning.LightningDataModule) and isinstance(module, LightningModule):
        pytest.skip("this PyG builds its DataModules on pytorch_lightning alone")
    train, test = data if isinstance(data, tuple) else (data, data)
    callback, package = GUARANTEES[guarantee](), package_of(getattr(module, "_orig_mod", module))
    trainer = package.Trainer(max_epochs=10, callbacks=[callback], accelerator="cpu", limit_val_batches=0, **QUIET)
    if (name, guarantee) in REFUSED:
        with pytest.raises(GraphTrustError, match=REFUSED[name, guarantee]):
            trainer.fit(module, train)
        assert trainer.global_step == 0
        return
    trainer.fit(module, train)
    scores = trainer.test(getattr(callback, "ensemble", module), test, verbose=False)[0]
    if guarantee == "shards":
        assert scores[f"test_{callback.ensemble.task.main_metric}"] > 0.7
    else:
        assert scores["score"] > 0.7
    if guarantee == "smoothing":
        assert callback.result.certified_accuracy[0] > 0.7


def test_the_manual_shows_this_matrix():
    manual = (Path(__file__).parents[1] / "docs" / "own-module.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (.*) \| (yes|refused) \| (yes|refused) \| (yes|refused) \|$", manual, re.MULTILINE)
    assert {row[0]: row[1:] for row in rows} == {
        name: tuple("refused" if (name, each) in REFUSED else "yes" for each in GUARANTEES) for name in IDIOMS
    }
    assert len(IDIOMS) >= 25 and len(REFUSED) <= 0.2 * len(IDIOMS) * len(GUARANTEES)
