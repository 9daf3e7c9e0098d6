"""Predicting on a run's data, or on new data."""

from argparse import Namespace
from collections import Counter
from functools import partial
from typing import Any

import torch

from lightning_graphtrust.certify.result import Rows
from lightning_graphtrust.cli.output import check_output, write_csv
from lightning_graphtrust.cli.run import Run
from lightning_graphtrust.cli.unseen import choose_data, split_settings
from lightning_graphtrust.core.predictor import served_graph
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.data import GraphDataModule
from lightning_graphtrust.errors import require, warn
from lightning_graphtrust.integration.loaders import source_of
from lightning_graphtrust.integration.packages import is_overridden
from lightning_graphtrust.models.scoring import Predictions, predict_plain


def predict(options: Namespace, settings: list[str]) -> None:
    check_output(options.out)
    flags, others = split_settings(settings)
    run = Run(options.run_dir, others)
    run.datamodule = datamodule = choose_data(run, options, flags, "predict")
    if not is_overridden("predict_dataloader", datamodule):
        datamodule.prepare_data()
        datamodule.setup("test")
        vars(datamodule)["predict_dataloader"] = datamodule.test_dataloader
    voter = None if options.plain else run.voter
    # The module's own predict_step may return anything. The certificate's callback replaces this one in turn.
    vars(run.module)["predict_step"] = partial(_plain_step, run)
    batches = run.evaluate("predict", voter) or []
    is_collection = source_of(run.module.trainer, "predict").level == "graph"
    write_csv(run, options.out, _graph_rows(run, batches) if is_collection else _node_rows(run, batches))


def _plain_step(run: Run, batch: Any, *_: Any, **__: Any) -> Predictions:
    return predict_plain(run.module, batch, run.cli.logits_fn)


def _node_rows(run: Run, batches: list[Any]) -> Rows:
    require(len(batches) == 1, "predict needs a loader that yields one whole graph as its only batch.")
    rows = _as_rows(batches[0])
    if not isinstance(run.datamodule, GraphDataModule):
        return rows
    graph = run.datamodule.graph
    listed = getattr(run.datamodule, "listed", None)
    asked = Counter(listed or run.datamodule.node_ids)
    remaining = asked & Counter(run.unlearning.ensemble.served_graph(graph).ids) if run.unlearning else asked
    if gone := (asked - remaining).total():
        warn(f"{gone:,} node(s) have the ids of forgotten nodes, so they and their edges were left out.")
    if hidden := (remaining - Counter(rows.ids)).total():
        warn(f"{hidden:,} training node(s) were left out, so that ε covers the predictions. See --include_uncovered.")
    if listed:
        return _in_order(rows, listed)
    return rows.with_snapshots(served_graph(run.module, graph)) if "snapshot" in graph else rows


def _graph_rows(run: Run, batches: list[Any]) -> Rows:
    """One row per graph of a collection, in its order however many processes shared it."""
    shares = Ranks.current().gather(batches)
    rows = Rows.join([_as_rows(batch) for share in shares for batch in share])
    ids = getattr(run.datamodule, "graph_ids", None)
    return rows if ids is None else _in_order(rows, ids)


def _in_order(rows: Rows, ids: list[str]) -> Rows:
    position = {name: row for row, name in enumerate(rows.ids)}
    return rows.select(torch.tensor([position[name] for name in ids if name in position], dtype=torch.long))


def _as_rows(batch: Any) -> Rows:
    return batch if isinstance(batch, Rows) else Rows(batch.ids, batch.label, batch.probabilities, {})
