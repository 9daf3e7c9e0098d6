"""What the guarantee callbacks share."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import Any, cast
from uuid import uuid4

from lightning.pytorch import LightningModule, Trainer
from typing_extensions import override

from lightning_graphtrust.callbacks._combinations import refusals
from lightning_graphtrust.core import registry
from lightning_graphtrust.core.predictor import LogitsFn
from lightning_graphtrust.core.task import KINDS, Kind
from lightning_graphtrust.errors import Problems, require_choice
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
from lightning_graphtrust.integration.trainers import callbacks_of, check_strategy, run_last, set_up_module
from lightning_graphtrust.models.scoring import Scorer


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

    def prepare(self, job: Job) -> None:
        """Get ready for a call of the Trainer, before the module's own ``setup``. Refuse through ``job.problems``."""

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
        """The first guarantee to get here starts the job, and the last one refuses it if it cannot go on."""
        if self.role != "report":
            registry.entry(self.role)
        present = guarantees(trainer)
        started = next((each._job for each in present if each._job and each._job.trainer is trainer), None)
        self._job = job = started or _start(trainer, pl_module, cast(Stage, getattr(stage, "value", stage)))
        self.logits_fn, self.task = self.logits_fn or job.logits_fn, self.task or job.kind
        if stage != "fit" and self.role != "report":  # A sampled batch is no graph to certify, or to drop nodes from.
            job.unsample(job.stage)
        if trainer.world_size > 1:
            close_group_at_exit()
        if spawns(trainer):
            send_home(trainer, self.token, self.outcome)
            send_results_by_file(trainer)
        if self in job.guarantees:
            self.prepare(job)
        if self is not present[-1]:
            return
        # Nothing may change a batch once privacy has cut it, and the report must find the others' final results.
        run_last(trainer, [job.find("privacy"), job.find("report")])
        if stage == "fit" and job.problems.messages:  # A strategy or a tuner would go to work before `on_fit_start`.
            with suppress(Exception):
                if set_up_module(trainer, pl_module):
                    _check_fit(job)
        job.problems.refuse()

    @override
    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """The first guarantee to get here checks for all, and raises one error."""
        job = self.job
        if job.checked:
            return
        job.checked = True
        _check_fit(job)
        job.problems.refuse()
        if job.of_kind("privacy"):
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


def given(callbacks: Iterable[Guarantee], name: str) -> list[Any]:
    """The distinct values of an argument that, given to one guarantee, serves them all."""
    return list(dict.fromkeys(value for each in callbacks if (value := getattr(each, name)) is not None))


def _start(trainer: Trainer, module: LightningModule, stage: Stage) -> Job:
    present, problems = guarantees(trainer), Problems()
    first = [each for place, each in enumerate(present) if all(each.role != other.role for other in present[:place])]
    problems.extend(f"The Trainer has two {type(e).__name__} callbacks. Keep one." for e in present if e not in first)
    with problems.collect():
        check_strategy(trainer, type(next((each for each in first if each.role != "report"), first[0])).__name__)
    shared = {name: given(first, name) for name in ("logits_fn", "task")}
    for name, values in shared.items():
        problems.require(
            len(values) < 2, f"The callbacks have different {name}. Give it to one of them; the others use it too."
        )
    return Job(trainer, module, stage, first, problems, *(next(iter(values), None) for values in shared.values()))


def _check_fit(job: Job) -> None:
    problems = job.problems
    problems.extend(refusals({trait for each in job.guarantees for trait in each.traits()}, job.module))
    problems.require(
        len(job.augmenters()) < 2,
        "A model cannot be trained for smoothing and for edge hashing at once, since each votes on other graphs. "
        "Train for one of them, and apply the other afterwards.",
    )
    if isinstance(job.module, Scorer):
        with problems.collect():
            job.module.check_fit()
    for each in job.guarantees:
        with problems.collect():
            each.check(job, problems)
