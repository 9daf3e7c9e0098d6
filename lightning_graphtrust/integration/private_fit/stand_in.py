"""Standing in for the training loader, once its data has been read."""

import copy
from collections.abc import Iterator
from typing import Any

from torch_geometric.data import Batch

from lightning_graphtrust.core.graph import to_batch
from lightning_graphtrust.core.hashing import graph_digest
from lightning_graphtrust.core.predictor import graph_of
from lightning_graphtrust.errors import require
from lightning_graphtrust.integration.job import Job
from lightning_graphtrust.integration.loaders import replace_loader, source_of


class StandInLoader:
    """Makes an epoch one step, and keeps a step from paying for the whole graph.

    Its first batch is real data, read a second time, which shows whether anything alters a batch on its way. The
    later ones are copies of ``made_up``. The callback replaces the content of all of them by a secret draw.
    """

    def __init__(self, job: Job, made_up: Batch) -> None:
        self._made_up, self._module = made_up, job.module
        self._expected = self._digest(to_batch(job.source().graph))
        self._first: Batch | None = to_batch(source_of(job.trainer, "fit").graph)
        require(
            len(set(job.ranks.gather(self._expected))) == 1,
            "The processes' training loaders hold different data. Under privacy they share one secret draw, so give "
            "each the whole training set, split with a fixed seed.",
        )
        undo = replace_loader(job.trainer, "fit", self)
        try:
            job.trainer.fit_loop.setup_data()
        finally:
            undo()  # Other callbacks can still ask for the user's own.

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Batch]:
        first, self._first = self._first, None
        yield copy.copy(self._made_up) if first is None else first

    def check_first(self, batch: Any) -> None:
        require(
            self._digest(batch) == self._expected,
            "The batch differs from the loader's graph, so a hook, callback or random transform changes it before "
            "it is cut, where one record can affect others. Move that work into training_step.",
        )

    def _digest(self, batch: Any) -> str:
        return graph_digest(graph_of(batch, self._module))
