"""What the guarantee callbacks share."""

import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar, Literal

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from typing_extensions import override

from lightning_graphtrust.errors import require
from lightning_graphtrust.graph import Graph, from_data
from lightning_graphtrust.graph.checks import check_graph
from lightning_graphtrust.graph.transforms import refuse_global_transforms
from lightning_graphtrust.models.adapter import LogitsFn
from lightning_graphtrust.models.loaders import stage_loaders, whole_graph

Role = Literal["privacy", "smoothing", "unlearning"]


class Guarantee(Callback):
    """Callbacks find each other by role, and the outermost one drives the others, so that order is irrelevant."""

    role: ClassVar[Role]

    def __init__(self, logits_fn: LogitsFn | None) -> None:
        self._logits_fn = logits_fn
        self._undo = ExitStack()  # Temporary changes to the batch, the module or the Trainer.

    @override
    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        name = type(self).__name__
        require(find(trainer, self.role) is self, f"The Trainer has two {name} callbacks. Keep one.")
        require(
            isinstance(trainer.strategy, SingleDeviceStrategy),
            f"{name} keeps its guarantee on one device only, not under {type(trainer.strategy).__name__}. "
            'Use Trainer(devices=1, strategy="auto").',
        )
        self._logits_fn = shared_logits_fn(callbacks_of(trainer))

    @override
    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._undo.close()

    @override
    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._undo.close()


def callbacks_of(trainer: Trainer) -> list[Callback]:
    return trainer.callbacks  # type: ignore[attr-defined]


def find(trainer: Trainer, role: Role) -> Any:
    return next((each for each in callbacks_of(trainer) if isinstance(each, Guarantee) and each.role == role), None)


def shared_logits_fn(callbacks: Iterable[Callback]) -> LogitsFn | None:
    """A ``logits_fn`` given to one guarantee serves them all."""
    given = {each._logits_fn for each in callbacks if isinstance(each, Guarantee) and each._logits_fn}
    require(len(given) < 2, "The callbacks have different logits_fn. Give it to one of them; the others use it too.")
    return next(iter(given), None)


def training_graph(trainer: Trainer, who: str) -> Graph:
    """The whole graph of the training loader, checked, with every attribute fit to be cut."""
    loaders = stage_loaders(trainer, "fit")
    data = whole_graph(loaders, who)
    refuse_global_transforms(loaders[0])
    require(
        not trainer.reload_dataloaders_every_n_epochs,  # type: ignore[attr-defined]
        f"{who} reads the graph once. Set reload_dataloaders_every_n_epochs=0.",
    )
    graph = check_graph(from_data(data))
    graph.labelled("train_mask", num_classes=2)  # Refuses missing or malformed labels and masks.
    return graph


def planned_steps(trainer: Trainer, who: str) -> int:
    """The length of training. One whole graph is one batch, so an epoch is a step."""
    limits = [limit for limit in (trainer.max_epochs, trainer.max_steps) if limit is not None and limit >= 0]
    require(limits, f"{who} needs the number of steps in advance. Set max_epochs or max_steps on the Trainer.")
    require(min(limits) > 0 and trainer.limit_train_batches != 0, f"The Trainer is set to take no step with {who}.")
    return min(limits)


def optimizes_only(trainer: Trainer, module: LightningModule) -> bool:
    """Whether every parameter that the Trainer's optimizers hold is the module's own."""
    own = set(module.parameters())
    groups = (group for optimizer in trainer.optimizers for group in optimizer.param_groups)
    return all(parameter in own for group in groups for parameter in group["params"])


def log_metrics(trainer: Trainer, metrics: dict[str, float]) -> None:
    for logger in trainer.loggers:
        logger.log_metrics(metrics, step=trainer.global_step)


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Without a Trainer's greetings, and its advice on settings that the user did not choose."""
    with ExitStack() as undo, warnings.catch_warnings():
        warnings.simplefilter("ignore", PossibleUserWarning)
        for name in ("lightning.pytorch", "lightning.fabric"):
            logger = logging.getLogger(name)
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        yield
