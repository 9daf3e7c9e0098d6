"""What the guarantee callbacks share."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any, cast
from uuid import uuid4

from lightning.pytorch import LightningModule, Trainer
from typing_extensions import override

from lightning_graphtrust.callbacks._combinations import refusals
from lightning_graphtrust.core import registry
from lightning_graphtrust.core.predictor import LogitsFn
from lightning_graphtrust.core.task import KINDS, Kind
from lightning_graphtrust.errors import Problems, require, require_choice
from lightning_graphtrust.integration.job import Job
from lightning_graphtrust.integration.loaders import Stage
from lightning_graphtrust.integration.packages import Callback
from lightning_graphtrust.integration.processes import (
    ORIGINALS,
    close_group_at_exit,
    send_home,
    send_results_by_file,
    spawns,
)
from lightning_graphtrust.integration.trainers import callbacks_of, check_strategy


class Guarantee(Callback):
    """Callbacks find each other by role, and the outermost one drives the others, so that order is irrelevant.

    Args:
        logits_fn: A function ``(module, data)`` that returns the module's scores. One serves all guarantees.
        task: binary, multiclass, multilabel or regression, likewise.

    Attributes:
        role: Its key in the registry.
        undo: Temporary changes to the batch, the module or the Trainer, undone at the latest when its call ends.
        token: Shared with its copies in spawned processes.
    """

    role: str

    def __init__(self, logits_fn: LogitsFn | None = None, task: Kind | None = None) -> None:
        if task is not None:
            require_choice("task", task, KINDS)
        self.logits_fn, self.task = logits_fn, task
        self.undo = ExitStack()
        self.token = uuid4().hex
        self._job: Job | None = None
        ORIGINALS[self.token] = self

    @property
    def job(self) -> Job:
        """The Trainer's current call, from ``setup`` to ``teardown``."""
        assert self._job is not None
        return self._job

    def check(self, job: Job, problems: Problems) -> None:
        """Add all that stands in the way of a fit. It must change nothing, as other checks may yet refuse."""

    def traits(self) -> set[str]:
        """What the table of refused combinations knows it by."""
        return {self.role}

    def outcome(self) -> Any:
        """What the main process must learn from a spawned worker, after ``teardown``. It must pickle."""

    def adopt(self, outcome: Any, pl_module: LightningModule) -> None:
        """Take in a worker's ``outcome()``, in the main process. A fit's weights reach the module just afterwards."""
        raise NotImplementedError

    @override
    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        name, present = type(self).__name__, guarantees(trainer)
        require(find(trainer, self.role) is self, f"The Trainer has two {name} callbacks. Keep one.")
        if self.role != "report":
            registry.entry(self.role)
        check_strategy(trainer, name)
        self.logits_fn, self.task = shared_logits_fn(present), _shared(present, "task")
        job = Job(trainer, pl_module, cast(Stage, getattr(stage, "value", stage)), present, self.logits_fn, self.task)
        self._job = next((each._job for each in present if each._job and each._job.trainer is trainer), job)
        if stage != "fit" and self.role != "report":  # A sampled batch is no graph to certify, or to drop nodes from.
            self.job.unsample(self.job.stage)
        if trainer.world_size > 1:
            close_group_at_exit()
        if spawns(trainer):
            send_home(trainer, self.token, self.outcome)
            send_results_by_file(trainer)

    @override
    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """The first guarantee to get here checks for all, and raises one error."""
        job = self.job
        if job.checked:
            return
        job.checked = True
        problems = Problems(refusals({trait for each in job.guarantees for trait in each.traits()}, pl_module))
        with problems.collect():
            augmenter(trainer)
        for each in job.guarantees:
            with problems.collect():
                each.check(job, problems)
        problems.refuse()
        if any(registry.entry(each.role).kind == "privacy" for each in job.guarantees if each.role != "report"):
            job.unsample("fit_validation")

    @override
    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._end()

    @override
    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._end()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_job": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, token=state["token"] if state["token"] not in ORIGINALS else uuid4().hex)
        ORIGINALS[self.token] = self  # A copy in the same process must not send its results to the original.

    def _end(self) -> None:
        self._job = None
        self.undo.close()


def guarantees(trainer: Trainer) -> list[Any]:
    return [each for each in callbacks_of(trainer) if isinstance(each, Guarantee)]


def find(trainer: Trainer, role: str) -> Any:
    return next((each for each in guarantees(trainer) if each.role == role), None)


def certificates(trainer: Trainer) -> list[Any]:
    """In the registry's order."""
    return [found for role in registry.keys("certificate") if (found := find(trainer, role))]


def augmenter(trainer: Trainer) -> Any:
    """The certificate that changes the training batches, or None."""
    found = [each for each in certificates(trainer) if each.certifier.training_settings() is not None]
    require(
        len(found) < 2,
        "A model cannot be trained for smoothing and for edge hashing at once, since each votes on other graphs. "
        "Train for one of them, and apply the other afterwards.",
    )
    return next(iter(found), None)


def shared_logits_fn(callbacks: Iterable[object]) -> LogitsFn | None:
    return _shared(callbacks, "logits_fn")


def _shared(callbacks: Iterable[object], name: str) -> Any:
    """An argument given to one guarantee serves them all."""
    given = {getattr(each, name) for each in callbacks if isinstance(each, Guarantee)} - {None}
    require(len(given) < 2, f"The callbacks have different {name}. Give it to one of them; the others use it too.")
    return next(iter(given), None)
