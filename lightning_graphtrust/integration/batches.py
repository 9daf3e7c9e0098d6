"""Changing what a module's steps get and give, which no hook of Lightning's can replace."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch_geometric.data import Data

from lightning_graphtrust.core.graph import GRAPH_NUMBER, Graph, from_data, from_graphs
from lightning_graphtrust.core.graph.convert import replace_inputs
from lightning_graphtrust.core.hashing import fingerprint
from lightning_graphtrust.core.modules import patched
from lightning_graphtrust.core.task import level_of
from lightning_graphtrust.errors import require
from lightning_graphtrust.integration.loaders import after_hooks, transfer_hooks


def augment_batch(batch: Any, module: LightningModule, augment: Callable[[Graph], Graph]) -> Callable[[], Any]:
    """Give the batch the features and edges of ``augment(graph)``, in place. Returns the undo."""
    graph = from_graphs(batch) if level_of(batch, module) == "graph" else from_data(batch, cuttable=False)
    if getattr(batch, "num_graphs", 1) > 1:  # No edge may come to join two graphs.
        graph = graph.with_nodes(**{GRAPH_NUMBER: batch.batch})
    return replace_inputs(batch, augment(graph))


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


def serve_predictions(module: LightningModule, step: Callable[[Any], Any]) -> AbstractContextManager[None]:
    """Inside, ``step(batch)`` stands in for the module's ``predict_step``."""
    return patched(module, predict_step=lambda batch, *_, **__: step(batch))
