"""What a report takes from a Trainer: its settings, its scores, and a digest of the data that they are of."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from lightning.pytorch import LightningModule, Trainer
from typing_extensions import override

from lightning_graphtrust.core.seeding import seeded
from lightning_graphtrust.errors import GraphTrustError
from lightning_graphtrust.integration.loaders import Stage, source_of
from lightning_graphtrust.integration.packages import Callback
from lightning_graphtrust.report.builder import Report
from lightning_graphtrust.report.settings import shown_config


def trainer_config(trainer: Trainer, module: LightningModule) -> dict[str, Any]:
    """Settings like those of a run directory, for a Trainer that the command line did not build."""
    arguments = {
        name: value
        for name, value in module.hparams.items()
        if type(value) in (bool, int, float, str) and not name.startswith("_")
    }
    model = {"class_path": f"{type(module).__module__}.{type(module).__qualname__}", **arguments}
    settings = {name: getattr(trainer, name) for name in ("max_epochs", "max_steps", "precision", "world_size")}
    return shown_config({"model": model, "trainer": settings})


def logged_scores(trainer: Trainer) -> dict[str, float]:
    return {name: float(value) for name, value in trainer.callback_metrics.items() if value.numel() == 1}


def stage_digest(trainer: Trainer, stage: Stage) -> str:
    """Of the graphs behind a stage's loaders, or empty if they cannot be read."""
    try:
        with seeded(0, trainer.strategy.root_device):  # A transform may draw, and must not shift later draws.
            return source_of(trainer, stage).digest()
    except GraphTrustError:
        return ""


class DataCheck(Callback):
    """Hands ``check`` the digest of the data before a test, and before a prediction on data with a training split."""

    def __init__(self, check: Callable[[str], None]) -> None:
        self._check = check

    @override
    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._check(stage_digest(trainer, "test"))

    @override
    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if (found := stage_digest(trainer, "predict")) and "train_mask" in source_of(trainer, "predict").graph.nodes:
            self._check(found)


def record_scores(
    report: Report, stage: Literal["validate", "test"], metrics: Mapping[str, float], privacy: Any, data_digest: str
) -> None:
    """Put a stage's scores in the report. ``privacy`` is that stage's privacy callback, which knows what ε covers."""
    covers = privacy.covers if privacy else None
    if stage == "validate":
        report.add_scores("validation", metrics, covers, data_digest)
    else:
        further = {f"test_{name}": value for name, value in (privacy.test_scores if privacy else {}).items()}
        report.follow_data(data_digest)
        report.add_scores("test", {**metrics, **further}, covers)
