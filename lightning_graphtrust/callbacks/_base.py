"""What the guarantee callbacks share."""

import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar, Literal
from uuid import uuid4

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from typing_extensions import override

from lightning_graphtrust.callbacks._spawn import ORIGINALS, send_home, send_results_by_file, spawns
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.checks import check_graph
from lightning_graphtrust.core.graph.transforms import refuse_global_transforms
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.data.loaders import origin_of
from lightning_graphtrust.errors import require
from lightning_graphtrust.models.adapter import LogitsFn
from lightning_graphtrust.models.loaders import stacked_graph, stage_loaders, stop_sampling

Role = Literal["privacy", "smoothing", "pagerank", "edge_hash", "unlearning", "report"]
CERTIFICATES: tuple[Role, ...] = ("smoothing", "edge_hash", "pagerank")


class Guarantee(Callback):
    """Callbacks find each other by role, and the outermost one drives the others, so that order is irrelevant."""

    role: ClassVar[Role]

    def __init__(self, logits_fn: LogitsFn | None) -> None:
        self._logits_fn = logits_fn
        self._undo = ExitStack()  # Temporary changes to the batch, the module or the Trainer.
        self._token = uuid4().hex
        ORIGINALS[self._token] = self

    @override
    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        name = type(self).__name__
        require(find(trainer, self.role) is self, f"The Trainer has two {name} callbacks. Keep one.")
        check_strategy(trainer, name)
        self._logits_fn = shared_logits_fn(callbacks_of(trainer))
        if stage == "fit" and self.role in ("privacy", "unlearning"):  # They cut the graph themselves.
            stop_sampling(trainer)
            require(
                pl_module.hparams.get("arch") != "label_propagation"
                and not any(getattr(layer, "reads_labels", False) for layer in pl_module.modules()),
                f"{name} cannot be used with label propagation, which has no weights to protect or retrain: it reads "
                "the training labels at every prediction. Use arch=ppnp or feature_propagation.",
            )
        if spawns(trainer):
            send_home(trainer, self._token, self._outcome)
            send_results_by_file(trainer)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _token=state["_token"] if state["_token"] not in ORIGINALS else uuid4().hex)
        ORIGINALS[self._token] = self  # A copy in the same process must not send its results to the original.

    @override
    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._undo.close()

    @override
    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._undo.close()

    def _training_settings(self) -> dict[str, Any] | None:
        """The constructor arguments that shape ``_augment``, as JSON, or None if training batches stay as they are."""
        return None

    def _outcome(self) -> Any:
        """What the main process must learn from a spawned worker, after ``teardown``. It must pickle."""
        return None

    def _adopt(self, outcome: Any, pl_module: LightningModule) -> None:
        """Take in a worker's ``_outcome()``, in the main process. A fit's weights reach the module just afterwards."""
        raise NotImplementedError


def check_strategy(trainer: Trainer, who: str) -> None:
    strategy = trainer.strategy
    # DeepSpeed's and others' strategies extend DDP's, and shard or rescale what the guarantees must see whole.
    require(
        isinstance(strategy, SingleDeviceStrategy) or type(strategy) is DDPStrategy,
        f"{who} cannot keep its guarantee under {type(strategy).__name__}, where no process need hold the whole model "
        'and its gradients. Use one device, or strategy="ddp" or "ddp_spawn".',
    )
    require(
        getattr(trainer.precision_plugin, "scaler", None) is None,
        f"{who} cannot keep its guarantee under precision={trainer.precision}, whose loss scaling rescales and skips "
        "steps. Use 32-true.",
    )


def ranks_of(trainer: Trainer) -> Ranks:
    """The Trainer's own processes. A one-device Trainer works alone, even inside a larger job."""
    return Ranks(trainer.global_rank, trainer.world_size)


def callbacks_of(trainer: Trainer) -> list[Callback]:
    return trainer.callbacks  # type: ignore[attr-defined]


def find(trainer: Trainer, role: Role) -> Any:
    return next((each for each in callbacks_of(trainer) if isinstance(each, Guarantee) and each.role == role), None)


def certificates(trainer: Trainer) -> list[Any]:
    return [found for role in CERTIFICATES if (found := find(trainer, role))]


def augmenter(trainer: Trainer) -> Any:
    """The certificate that changes the training batches, through its ``_augment(graph)``, or None."""
    found = [each for each in certificates(trainer) if each._training_settings() is not None]
    require(
        len(found) < 2,
        "A model cannot be trained for smoothing and for edge hashing at once, since each votes on other graphs. "
        "Train for one of them, and apply the other afterwards.",
    )
    return next(iter(found), None)


def shared_logits_fn(callbacks: Iterable[Callback]) -> LogitsFn | None:
    """A ``logits_fn`` given to one guarantee serves them all."""
    given = {each._logits_fn for each in callbacks if isinstance(each, Guarantee) and each._logits_fn}
    require(len(given) < 2, "The callbacks have different logits_fn. Give it to one of them; the others use it too.")
    return next(iter(given), None)


def training_graph(trainer: Trainer, who: str) -> Graph:
    """All that the training loader holds, as one graph, checked, with every attribute fit to be cut.

    Several graphs stand side by side, numbered in the column ``snapshot``.
    """
    loaders = stage_loaders(trainer, "fit")
    graph = stacked_graph(loaders, who)
    refuse_graph_wide(trainer, who)
    require(
        not trainer.reload_dataloaders_every_n_epochs,  # type: ignore[attr-defined]
        f"{who} reads the graph once. Set reload_dataloaders_every_n_epochs=0.",
    )
    check_graph(graph).labelled("train_mask", num_classes=2)  # Refuses missing or malformed labels and masks.
    return graph


def refuse_graph_wide(trainer: Trainer, who: str) -> None:
    """Refuse the preprocessing of the training data that lets one record change another, where we can see it."""
    loader = stage_loaders(trainer, "fit")[0]
    refuse_global_transforms(loader)
    origin = origin_of(loader)
    steps = (origin and origin.graph_wide) or getattr(getattr(trainer, "datamodule", None), "graph_wide", None)
    require(
        not steps,
        f"{who} cannot keep its guarantee with {', '.join(steps or ())}: one node then changes the data of others, "
        "which leaks under privacy and survives unlearning. Turn it off in the DataModule.",
    )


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
