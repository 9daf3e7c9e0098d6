"""Graphs that grow over time: train on the past, and test on what came later."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal, NoReturn

import numpy as np
import torch
from torch_geometric.data import Data
from typing_extensions import override

from lightning_graphtrust.core.graph import Graph, to_data
from lightning_graphtrust.data.cleaning import clean_edges, occurred
from lightning_graphtrust.data.named.catalogue import EVOLVING, SCHEDULES, canonical_name
from lightning_graphtrust.data.named.temporal import ELLIPTIC_LOCAL_FEATURES, READERS
from lightning_graphtrust.data.sources import locate
from lightning_graphtrust.data.splits import hash_split
from lightning_graphtrust.data.table import TableDataModule
from lightning_graphtrust.data.timeline.history import History
from lightning_graphtrust.data.timeline.periods import (
    Periods,
    check_step,
    cut_periods,
    default_starts,
    read_moment,
    read_step,
    spell,
)
from lightning_graphtrust.data.timeline.snapshots import build_snapshots
from lightning_graphtrust.errors import GraphTrustError, require, require_choice, require_count


class EvolvingDataModule(TableDataModule):
    """Snapshots of a named set or of your tables, side by side in one graph. A node keeps its id in all of them.

    Training sees only the snapshots before val_from, and validation only those before test_from.

    Args:
        name: Elliptic, PubMed-temporal, DBLP-temporal, or Twitch-ENGB (or DE, ES, FR, PTBR, RU) by account age. A
            named set has its own defaults for val_from, test_from, snapshot_every, train_snapshots and cumulative.
        nodes: In place of a name, a node table. With a time column, an id may have a row for each time.
        edges: The edge table. Without a time column, an edge exists whenever both of its ends do.
        time_column: Numbers or dates, in either table or both. A position means the edge table.
        node_time_column: The node table's times, if their column has another name.
        edge_time_column: The edge table's times, likewise.
        date_format: As for strptime. Needed where 01/02/2024 could be either day.
        missing_times: For an empty time: an error, or put the row in the last snapshot.
        untimed_nodes: Where nodes have no times, each arrives with its first edge, which privacy and shards refuse;
            or all are present from the start, with their features and labels, which needs split=id.
        val_from: The first time that training does not see. By default, test_from.
        test_from: The first time that validation does not see. If neither is set, they follow from val_fraction and
            test_fraction, which privacy and shards refuse.
        snapshot_every: A snapshot's length: a number, or a span such as "2 weeks" or "1 month". By default there is
            one snapshot each for training, validation and testing.
        train_snapshots: The number of training snapshots, of which the first also holds all earlier times. By default
            they go back to the earliest time.
        cumulative: Each snapshot holds everything so far (the default), or only what its own period adds.
        split: time makes a node a training, validation or test node by when it arrives. id does so by a hash of its
            id, for a set of nodes that hardly changes.
        local_features: Leave out the 72 features of Elliptic that sum up a transaction's neighbours, for which
            privacy and shards refuse it.
        root: A folder that holds a named set's files. By default $GRAPHTRUST_DATA, then the cache, then a download.

    Example:
        >>> import pandas as pd
        >>> nodes = pd.DataFrame({"id": list("abcd"), "time": [1, 1, 2, 2], "label": list("xyxy")})
        >>> edges = pd.DataFrame({"source": ["a", "b"], "target": ["b", "c"]})
        >>> EvolvingDataModule(nodes=nodes, edges=edges, test_from=2).node_ids
        ['a', 'b', 'a', 'b', 'c', 'd']
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        nodes: Any = None,
        edges: Any = None,
        time_column: str | int = "time",
        node_time_column: str | int | None = None,
        edge_time_column: str | int | None = None,
        date_format: str | None = None,
        missing_times: Literal["error", "last"] = "error",
        untimed_nodes: Literal["first_edge", "present"] = "first_edge",
        val_from: float | str | None = None,
        test_from: float | str | None = None,
        snapshot_every: float | str | None = None,
        train_snapshots: int | None = None,
        cumulative: bool | None = None,
        split: Literal["time", "id"] = "time",
        local_features: bool = False,
        root: str | None = None,
        **kwargs: Any,
    ) -> None:
        from lightning_graphtrust.data.timeline.tables import TimeOptions  # Here, since pyarrow is slow to import.

        super().__init__(nodes, edges, **kwargs)
        self.keep_constant_columns()  # Whether a column stays constant is a fact about the future.
        require(
            (nodes is None) == (name is not None) and (edges is None or name is None),
            f"Give either a name ({', '.join(EVOLVING)}), or both nodes and edges.",
        )
        require_choice("missing_times", missing_times, ("error", "last"))
        require_choice("untimed_nodes", untimed_nodes, ("first_edge", "present"))
        require_choice("split", split, ("time", "id"))
        self._timing = TimeOptions(time_column, node_time_column, edge_time_column, date_format, missing_times)
        if name is not None:
            self.name = canonical_name(name, EVOLVING)
            preset = SCHEDULES[self.name]
            val_from = preset.val_from if val_from is None else val_from
            test_from = preset.test_from if test_from is None else test_from
            snapshot_every = preset.snapshot_every if snapshot_every is None else snapshot_every
            train_snapshots = preset.train_snapshots if train_snapshots is None else train_snapshots
            cumulative = preset.cumulative if cumulative is None else cumulative
            self.featureless = self.name.endswith("-temporal")
        if train_snapshots is not None:
            require_count("train_snapshots", train_snapshots)
            require(snapshot_every is not None or train_snapshots == 1, "train_snapshots needs snapshot_every.")
        require(val_from is None or test_from is not None, "val_from needs test_from, the first time of testing.")
        self._starts = (test_from if val_from is None else val_from, test_from)
        self._step = None if snapshot_every is None else read_step(snapshot_every)
        self.untimed_nodes = untimed_nodes
        self.train_snapshots = train_snapshots
        self.cumulative = cumulative is None or cumulative
        self.split = split
        self.local_features = local_features
        self.root = root
        self._check_table_options()

    @override
    def read_records(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise GraphTrustError(
            "New records cannot be placed in snapshots by themselves. Give whole tables, with the old rows and the new."
        )

    @override
    def load(self) -> Data:
        history = self._timed(self._read())
        periods = self._periods(history)
        parts = None
        if self.split == "id":
            parts = torch.stack(list(hash_split(history.ids, *self._split).values())).byte().argmax(0).numpy()
        cleaning = self._options.cleaning
        graph, guests, unused = build_snapshots(history, periods, parts, self.cumulative, cleaning)
        if guests:
            self._note_wide("cumulative=False, which puts a node in a snapshot because of another node's edge")
        self._class_names, self._last_seen = history.class_names, (periods.parts() < [[1], [2]]).sum(1) - 1
        self._require_labels(graph, periods, history)
        counts = np.bincount(periods.parts()[graph.tensor("snapshot").unique().numpy()], minlength=3)
        self.notes |= occurred(history.notes | clean_edges(history.edges, len(history.ids), **cleaning).notes)
        self.notes |= occurred({"edges dropped because their ends share no snapshot": unused})
        self.notes["snapshots"] = (
            f"{counts[0]} for training, {counts[1]} for validation from {spell(periods.val_from, history.dated)}, "
            f"{counts[2]} for testing from {spell(periods.test_from, history.dated)}"
        )
        return to_data(graph)

    @property
    @override
    def declares_classes(self) -> bool:
        return self.name in EVOLVING or super().declares_classes

    @override
    def _visible(self, graph: Graph, stage: Literal["train", "val", "test"]) -> Graph:
        """By time and by id, not by row: a node's rows in later snapshots are in no mask."""
        if stage == "test":
            return graph
        seen = graph.tensor("snapshot") <= int(self._last_seen[int(stage == "val")])
        if self.inductive and self.split == "id":
            masks = hash_split(graph.ids, *self._split)
            seen &= masks["train_mask"] if stage == "train" else ~masks["test_mask"]
        return graph.subgraph(seen)

    def _check_table_options(self) -> None:
        options = self._options
        require(options.split_column is None, "Snapshots are split by time or by id. Unset split_column.")
        require(
            not options.standardises,
            "scaling=standard would carry the future's means into training. Use log or none.",
        )
        plain = TableDataModule(None, None, directed=options.directed, self_loops=options.self_loops)._options
        require(
            self.name not in EVOLVING
            or (
                replace(options, merge_weights="mean", drops_constants=True) == plain
                and self._timing == type(self._timing)()
            ),
            f"{self.name} has fixed columns, so of the options for tables it takes only directed and self_loops.",
        )
        require(not self.local_features or self.name == "Elliptic", "local_features applies to Elliptic only.")
        if self.name == "Elliptic" and not self.local_features:
            self._note_wide("Elliptic's 72 features that sum up neighbours (local_features=True leaves them out)")

    def _read(self) -> History:
        from lightning_graphtrust.data.tables.problems import diagnose
        from lightning_graphtrust.data.timeline.tables import read_history

        if self.name not in EVOLVING:
            history, nodes = diagnose(partial(read_history, timing=self._timing), self._options)
            self.schema, self.featureless = nodes.schema, not nodes.schema["features"]["columns"]
            for step in nodes.graph_wide:
                self._note_wide(step)
            return history
        history = READERS[self.name](locate(EVOLVING[self.name], self.root, self.notes))
        return replace(history, x=history.x[:, :ELLIPTIC_LOCAL_FEATURES]) if self.local_features else history

    def _timed(self, history: History) -> History:
        """With a time for every node."""
        history = history.with_causal_edges()
        if not np.isnan(history.time).any():
            return history
        if self.untimed_nodes == "first_edge":
            self._note_wide("nodes that arrive with their first edge (give them times, or set untimed_nodes=present)")
            return history.timed_by_first_edge()
        require(self.split == "id", "With untimed_nodes=present, no node arrives late enough to test on. Set split=id.")
        if self._step is not None and self.train_snapshots is None:
            self._note_wide("as many training snapshots as the earliest edge needs (set train_snapshots)")
        return history.timed_from_start()

    def _periods(self, history: History) -> Periods:
        check_step(self._step, history.dated, self._starts)
        if self._starts[1] is None:
            val_from, test_from = self._chosen_starts(history)
            self._note_wide(
                "periods chosen from the times of all nodes (declare them, as in "
                f"val_from={spell(val_from, history.dated)} and test_from={spell(test_from, history.dated)})"
            )
        else:
            val_from, test_from = (
                read_moment(option, value, history.dated, self._timing.date_format)
                for option, value in zip(("val_from", "test_from"), self._starts, strict=True)
            )
            require(val_from <= test_from, f"val_from ({self._starts[0]}) is after test_from ({self._starts[1]}).")
        return cut_periods(history.span(), val_from, test_from, self._step, self.train_snapshots)

    def _chosen_starts(self, history: History) -> tuple[float, float]:
        """The schema remembers them, so that a run's split stays as it was when its tables grow."""
        schema = self.schema or {}
        if "periods" not in schema:
            times = history.arrivals()
            if self.split == "id":
                times = np.append(history.time, [] if history.edge_time is None else history.edge_time)
            schema["periods"] = list(default_starts(times, *self._split[:2]))
        val_from, test_from = schema["periods"]
        return val_from, test_from

    def _require_labels(self, graph: Graph, periods: Periods, history: History) -> None:
        """With a schema, the graph is one to predict on."""
        if self._options.schema or not (history.y >= 0).any():
            return
        first, last = (spell(time, history.dated) if np.isfinite(time) else "none" for time in history.span())
        for mask, when, time in (("train", "before", periods.val_from), ("test", "from", periods.test_from)):
            require(
                graph.labelled(f"{mask}_mask", len(history.class_names)).any(),
                f"No labelled node is left to {mask} on {when} {spell(time, history.dated)}. The times run from "
                f"{first} to {last}. Change val_from and test_from{', or set split=id' * (self.split == 'time')}.",
            )
