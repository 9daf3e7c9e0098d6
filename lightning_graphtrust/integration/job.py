"""One call of a Trainer, as its guarantees see it."""

from contextlib import suppress
from functools import cached_property
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from lightning_graphtrust.core import registry
from lightning_graphtrust.core.predictor import LogitsFn, Predictor
from lightning_graphtrust.core.source import GraphSource, has_own_reader
from lightning_graphtrust.core.task import Kind
from lightning_graphtrust.errors import GraphTrustError, Problems
from lightning_graphtrust.integration.loaders import Stage, has_loader, replace_loader, source_of, stage_loaders
from lightning_graphtrust.integration.trainers import ranks_of


class Job:
    """Reads each loader, and finds the module's task and scores, once for all guarantees.

    Args:
        trainer: The Trainer, in ``setup`` or later.
        module: What it fits, tests or serves.
        stage: fit, validate, test or predict.
        guarantees: The Trainer's guarantee callbacks.
        problems: What stands in its way so far.
        logits_fn: The one that a guarantee was given, if any.
        kind: The ``task`` that a guarantee was given, if any.
    """

    def __init__(
        self,
        trainer: Trainer,
        module: LightningModule,
        stage: Stage,
        guarantees: list[Any],
        problems: Problems,
        logits_fn: LogitsFn | None,
        kind: Kind | None,
    ) -> None:
        self.trainer, self.module, self.stage, self.guarantees = trainer, module, stage, guarantees
        self.logits_fn, self.kind, self.ranks = logits_fn, kind, ranks_of(trainer)
        self.problems, self.checked = problems, False
        self.datamodule: Any = getattr(trainer, "datamodule", None)
        self._sources: dict[Stage, GraphSource] = {}

    def find(self, role: str) -> Any:
        """The guarantee with this key, or None."""
        return next((each for each in self.guarantees if each.role == role), None)

    def of_kind(self, kind: registry.Kind) -> list[Any]:
        """In the registry's order."""
        return [found for role in registry.keys(kind) if (found := self.find(role))]

    def augmenters(self) -> list[Any]:
        """The certificates that change the training batches. A fit has at most one."""
        return [each for each in self.of_kind("certificate") if each.certifier.training_settings() is not None]

    def source(self, stage: Stage | None = None) -> GraphSource:
        """The data of this call's stage, or of another."""
        stage = stage or self.stage
        if stage not in self._sources:
            self._sources[stage] = source_of(self.trainer, stage)
        return self._sources[stage]

    def known_source(self, stage: Stage) -> GraphSource | None:
        """The data of a later stage, or None if it has no loader yet. One that cannot be read is refused."""
        try:
            return self.source(stage) if has_loader(self.trainer, stage) else None
        except GraphTrustError:
            raise
        except Exception:  # A DataModule may prepare that data only in the stage's own `setup`.
            return None

    def unsample(self, stage: Stage) -> None:
        """If the stage's loader is a sampler, let this call run on the whole graph as one batch."""
        with suppress(Exception):  # The loader may not be ready, or readable. Whoever needs it says so later.
            if any(map(has_own_reader, stage_loaders(self.trainer, stage))) and self.source(stage).sampled:
                replace_loader(self.trainer, stage, self.source(stage).whole_loader())

    @cached_property
    def predictor(self) -> Predictor:
        """Ask for it only once the module's own ``setup`` has built its layers."""
        return Predictor.of(self.module, self.source().graph, self.logits_fn, self.kind)
