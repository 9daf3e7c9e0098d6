"""Running a module's steps ourselves, outside Lightning's loops."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities.signature_utils import is_param_in_hook_signature
from torch import Tensor

from lightning_graphtrust.graph import Graph, to_batch


class StepRunner:
    """Calls the steps of a module, or of a copy of it, with logging diverted.

    Attributes:
        logged: The metric names that the steps have tried to log.
    """

    def __init__(self, trainer: Trainer) -> None:
        self.logged: set[str] = set()
        self._trainer = trainer

    def training_loss(self, module: LightningModule, graph: Graph) -> Tensor | None:
        batch = to_batch(graph.copy())
        with self._diverted(module):
            module.on_train_batch_start(batch, 0)
            output = _call(module.training_step, batch)
        return output.get("loss") if isinstance(output, Mapping) else output

    def validate(self, module: LightningModule, graph: Graph) -> None:
        with self._diverted(module):
            module.on_validation_start()
            module.on_validation_epoch_start()
            _call(module.validation_step, to_batch(graph))
            module.on_validation_epoch_end()

    @contextmanager
    def _diverted(self, module: LightningModule) -> Iterator[None]:
        # A copy has lost its Trainer, which a step may ask for the epoch.
        saved: dict[str, Any] = {
            name: vars(module)[name] for name in ("log", "log_dict", "_trainer") if name in vars(module)
        }
        vars(module).update(
            log=lambda name, *_, **__: self.logged.add(name),
            log_dict=lambda dictionary, *_, **__: self.logged.update(dictionary.keys()),
            _trainer=self._trainer,
        )
        try:
            yield
        finally:
            del module.log, module.log_dict
            vars(module).update(saved)


def _call(step: Any, batch: Any) -> Any:
    return step(batch, 0) if is_param_in_hook_signature(step, "batch_idx", min_args=2) else step(batch)
