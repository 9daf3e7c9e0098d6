"""Changing what a module's steps get and give, which no hook of Lightning's can replace."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch_geometric.data import Data

from lightning_graphtrust.core.graph import GRAPH_NUMBER, Graph
from lightning_graphtrust.core.graph.container import FULL_DEGREE
from lightning_graphtrust.core.hashing import fingerprint
from lightning_graphtrust.core.predictor import graph_of
from lightning_graphtrust.errors import require
from lightning_graphtrust.integration.loaders import after_hooks, transfer_hooks


def augment_batch(batch: Any, module: LightningModule, augment: Callable[[Graph], Graph]) -> Callable[[], Any]:
    """Give the batch the features and edges of ``augment(graph)``, in place. Returns the undo."""
    graph = graph_of(batch, module)
    if getattr(batch, "num_graphs", 1) > 1:  # No edge may come to join two graphs.
        graph = graph.with_nodes(**{GRAPH_NUMBER: batch.batch})
    seen = augment(graph)
    changed = {name: seen.nodes[name] for name in ("x", FULL_DEGREE) if name in seen.nodes}
    changed |= {"edge_index": seen.edge_index, **seen.edges}
    undo = partial(batch.update, {name: batch[name] for name in changed})
    batch.update(changed)
    return undo


def require_unchanged_batches(trainer: Trainer, module: LightningModule, loader: Any) -> None:
    """Refuse transfer hooks that change the loader's batches."""
    hooks = transfer_hooks(trainer, module)
    for batch in loader if hooks else ():
        served = after_hooks(module, batch)
        require(
            isinstance(served, Data) and fingerprint(served) == fingerprint(batch),
            f"{' or '.join(hooks)} changes the batches, so the graphs that are certified together would not be those "
            "that are served. Move that work into the model's forward.",
        )


@contextmanager
def serve_predictions(module: LightningModule, step: Callable[[Any], Any]) -> Iterator[None]:
    """Inside, ``step(batch)`` stands in for the module's ``predict_step``."""
    vars(module)["predict_step"] = lambda batch, *_, **__: step(batch)
    try:
        yield
    finally:
        vars(module).pop("predict_step", None)
