"""Early stopping, plateau schedulers and best checkpoints inside a shard, from that shard's own figures."""

import copy
import inspect
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from lightning_graphtrust.integration.packages import Callback, class_for, classes
from lightning_graphtrust.integration.trainers import callbacks_of
from lightning_graphtrust.unlearning.store import Document

NO_STEERING: Document = {"stop": [], "best": None}
_OF_STOPPER = ("monitor", "mode", "patience", "strict", "check_finite", "stopping_threshold", "divergence_threshold")
_VALIDATION_HOOKS = ("validation_step", "on_validation_epoch_end", "on_validation_end")
_STEERING_NAMES = {"should_stop", "lr_schedulers", "optimizers", "param_groups", "state_dict"}


def steers(callback: Any) -> bool:
    """Whether it is one of Lightning's own callbacks that shards take over. A subclass may do anything."""
    keeps_best = type(callback) in classes("callbacks.ModelCheckpoint") and callback.monitor and callback.save_top_k
    return bool(keeps_best) or type(callback) in classes("callbacks.EarlyStopping")


def read_steering(trainer: Trainer) -> Document:
    """The Trainer's early stopping and its first best checkpoint, as JSON values."""
    found = [each for each in callbacks_of(trainer) if steers(each)]
    stoppers = [each for each in found if hasattr(each, "patience")]
    return {
        "stop": [{n: getattr(each, n) for n in _OF_STOPPER} | {"min_delta": abs(each.min_delta)} for each in stoppers],
        "best": next(({"monitor": each.monitor, "mode": each.mode} for each in found if each not in stoppers), None),
    }


def steering_callbacks(module: LightningModule, steering: Document) -> list[Any]:
    stoppers = [class_for(module, "callbacks.EarlyStopping")(**settings) for settings in steering["stop"]]
    return [*stoppers, _KeepBest(**steering["best"])] if steering["best"] else stoppers


def monitored(trainer: Trainer, steering: Document) -> set[str]:
    """The metrics that steer a shard's Trainer."""
    watchers = [*steering["stop"], *filter(None, [steering["best"]]), *map(vars, trainer.lr_scheduler_configs)]
    return {each["monitor"] for each in watchers if each["monitor"]}


def steers_by_hand(module: LightningModule) -> bool:
    """Whether a validation hook of its own names the optimizer, the weights or the end of training."""
    hooks = (inspect.unwrap(getattr(type(module), name)) for name in _VALIDATION_HOOKS)
    return any(_STEERING_NAMES.intersection(hook.__code__.co_names) for hook in hooks)


class _KeepBest(Callback):
    """Ends with the weights of the best epoch. They stay in memory, so that no file can outlive a request."""

    def __init__(self, monitor: str, mode: str) -> None:
        self._monitor, self._sign = monitor, 1 if mode == "max" else -1
        self._best, self._weights = -float("inf"), dict[str, Any]()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """By now, every hook has logged its figures of the last epoch."""
        value = trainer.callback_metrics.get(self._monitor)
        if value is not None and self._sign * float(value) > self._best:
            self._best, self._weights = self._sign * float(value), copy.deepcopy(pl_module.state_dict())

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_train_epoch_start(trainer, pl_module)
        if self._weights:
            pl_module.load_state_dict(self._weights)
