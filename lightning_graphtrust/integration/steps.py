"""Running a module's steps ourselves, outside Lightning's loops."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities.signature_utils import is_param_in_hook_signature
from torch import Tensor
from torch_geometric.data import Batch
from torchmetrics import Metric

from lightning_graphtrust.core.modules import patched

_PUBLIC = ("batch_size", "class_names", "num_classes", "num_features", "num_node_features", "hparams")


class StepRunner:
    """Calls the steps of a module, or of a copy of it, with logging diverted.

    Args:
        earlier: What the steps find among the Trainer's metrics, as if it had been logged.

    Attributes:
        logged: What the steps have tried to log, by name.
        asked: What they have read from the Trainer, such as ``current_epoch``.
    """

    def __init__(self, trainer: Trainer, earlier: Mapping[str, float] | None = None) -> None:
        self.logged: dict[str, Any] = {}
        self.asked: set[str] = set()
        self._trainer = _Observed(trainer, self.asked, earlier or {})

    @property
    def data_read(self) -> set[str]:
        """Those of ``asked`` that may hold data from outside the batch."""
        of_datamodule = {name for name in self.asked if name.startswith("datamodule.")}
        return (of_datamodule - {f"datamodule.{name}" for name in _PUBLIC}) | (self.asked & {"val_dataloaders"})

    def training_loss(self, module: LightningModule, batch: Batch) -> Tensor | None:
        with self.diverted(module):
            module.on_train_batch_start(batch, 0)
            output = _call(module.training_step, batch)
        return output.get("loss") if isinstance(output, Mapping) else output

    def validation_metrics(self, module: LightningModule, batch: Batch) -> dict[str, float]:
        with self.diverted(module):
            module.on_validation_start()
            module.on_validation_epoch_start()
            _call(module.validation_step, batch)
            module.on_validation_epoch_end()
        return self.numbers()

    def numbers(self) -> dict[str, float]:
        """What was logged. Call it in every process, since a metric may gather its state."""
        values = {name: v.compute() if isinstance(v, Metric) else v for name, v in self.logged.items()}
        return {name: float(v.detach() if isinstance(v, Tensor) else v) for name, v in values.items()}

    def diverted(self, module: LightningModule) -> AbstractContextManager[None]:
        """Inside, what the module logs, and what it reads from its Trainer, is noted here."""

        def log(name: str, value: Any, *_: Any, **__: Any) -> None:
            self.logged[name] = value

        def log_dict(dictionary: Mapping[str, Any], *_: Any, **__: Any) -> None:
            self.logged.update(dictionary.items())

        return patched(module, log=log, log_dict=log_dict, _trainer=self._trainer)


class _Observed:
    """The Trainer or its DataModule, noting what is read from it."""

    def __init__(self, trainer: Trainer, asked: set[str], metrics: Mapping[str, float], prefix: str = "") -> None:
        self._trainer, self._prefix = trainer, prefix
        self._asked = asked
        self._metrics = {name + end: Tensor([v]) for name, v in metrics.items() for end in ("", "_step", "_epoch")}

    def __getattr__(self, name: str) -> Any:
        value = getattr(vars(self).get("_trainer"), name)
        self._asked.add(self._prefix + name)
        if name == "datamodule" and value is not None:
            return _Observed(value, self._asked, {}, "datamodule.")
        if name in ("callback_metrics", "logged_metrics"):  # A hook may read back a metric that we have diverted.
            return defaultdict(lambda: Tensor([0]), {**value, **self._metrics})
        return value


def _call(step: Any, batch: Any) -> Any:
    return step(batch, 0) if is_param_in_hook_signature(step, "batch_idx", min_args=2) else step(batch)
