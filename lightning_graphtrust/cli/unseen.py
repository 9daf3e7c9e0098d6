"""Choosing the data for a finished run: its own, or a graph that its model has never seen."""

import warnings
from argparse import Namespace as Options
from contextlib import suppress
from typing import Any, Literal

import torch

from lightning_graphtrust.cli.configs import inline_config
from lightning_graphtrust.cli.joining import NewNodes, joined, with_split
from lightning_graphtrust.cli.run import Run
from lightning_graphtrust.core.graph import from_data
from lightning_graphtrust.core.graph.features import hash_rows
from lightning_graphtrust.core.provenance import provenance_of
from lightning_graphtrust.core.text import id_key
from lightning_graphtrust.core.withheld import TrainingNodes
from lightning_graphtrust.data import GraphDataModule, TableDataModule
from lightning_graphtrust.errors import GraphTrustError, require, warn

TABLE_FILES = ("nodes", "edges", "labels", "features")
_COLLECTION = "lightning_graphtrust.data.GraphCollectionDataModule"
_TABLES = "lightning_graphtrust.data.TableDataModule"


def split_settings(settings: list[str]) -> tuple[list[str], list[str]]:
    """The ``--data`` flags with their values, and all other settings."""
    parts: tuple[list[str], list[str]] = ([], [])
    is_other = True
    for word in settings:
        if word.startswith("--") or word == "-c":
            is_other = word.partition("=")[0].partition(".")[0] != "--data"
        parts[is_other].append(word)
    return parts


def names_data(flags: list[str], name: str) -> bool:
    return any(flag.partition("=")[0] in (f"--data.{name}", f"--data.init_args.{name}") for flag in flags)


def source_flags(options: Options, stored: dict[str, Any] | None = None, own_tables: bool = False) -> list[str]:
    """``--nodes``, ``--edges`` and ``--graphs`` as settings.

    ``stored`` is a run's ``data`` section. With ``own_tables`` the run's DataModule stays, and only its files change.
    """
    if not (options.nodes or options.edges or options.graphs):
        return []
    data: dict[str, Any]
    schema = (stored or {}).get("schema") or {}
    if options.graphs:
        require(not (options.nodes or options.edges), "Give either --graphs, or --nodes and --edges.")
        require(not stored or "arguments" in schema, "This model classifies nodes. Give it --nodes and --edges.")
        arguments = schema.get("arguments", {}) | {"name": None, "class_names": None, "path": options.graphs}
        data = {"class_path": _COLLECTION, "init_args": arguments}
    else:
        require(options.nodes and (options.edges or not stored), "A new graph needs both --nodes and --edges.")
        require(schema.get("level") != "graph", "This model classifies whole graphs. Give it --graphs.")
        data = {"init_args": {"nodes": options.nodes, "edges": options.edges}}
        if not own_tables:
            data = {"class_path": _TABLES, "init_args": data["init_args"] | (_as_they_are(stored) if stored else {})}
    return ["--config", inline_config({"data": data})]


def choose_data(run: Run, options: Options, flags: list[str], use: Literal["inspect", "predict", "test"]) -> Any:
    """The run's own data, unless flags name other data to predict on.

    Tables whose edges end at nodes that only the run knows are joined to its graph. For a test, all of their
    nodes that did not train become test nodes.
    """
    stored, tested = run.report["data"], use == "test"
    own_tables = _has_own_tables(run)
    flags = source_flags(options, stored, own_tables) + flags
    if not flags:
        return run.datamodule
    config = data_config(run, flags)
    datamodule = build_data(run, config)
    is_tables = isinstance(datamodule, TableDataModule)
    if is_tables and (new_nodes := _joined_to_run(run, config, datamodule)):
        return new_nodes
    require_same_features(datamodule, stored)
    if not is_tables:
        return datamodule
    trained = _training_ids(run) if run.report.private or (tested and own_tables) else frozenset()
    is_numbered = trained != frozenset() and provenance_of(datamodule.predict_dataloader()).numbered
    if is_numbered and not _extends_own_graph(run, datamodule):
        require(
            use == "inspect" or run.cli.include_uncovered,
            "These tables have row numbers for ids, and cannot be seen to start with the rows of the run's own files, "
            "so nothing shows which nodes trained. Leave those files as they were, and add new rows at the end of a "
            "copy. If none of these nodes trained, pass --include_uncovered.",
        )
        trained = frozenset()
    if trained is None and run.report.private:  # The tables' own split is then all that marks them.
        return datamodule
    if tested or run.report.private:
        return NewNodes(with_split(from_data(datamodule.graph), trained or frozenset()), datamodule, stored)
    return datamodule


def data_config(run: Run, flags: list[str]) -> Any:
    """The run's config with these flags. Its files of labels and features do not describe another node table."""
    config = run.cli.parse(["--config", str(run.dir.config), *flags])
    if _has_own_tables(run):
        new, old = config.data.init_args, run.cli.config.data.init_args
        for name in ("labels", "features") if new.get("nodes") != old.get("nodes") else ():
            if new.get(name) == old.get(name) is not None and not names_data(flags, name):
                new[name] = None
    return config


def build_data(run: Run, config: Any) -> Any:
    """The DataModule of a config. Tables are read with the run's stored schema."""
    datamodule, schema = run.cli.build_data(config), run.report["data"]["schema"]
    if isinstance(datamodule, TableDataModule):
        datamodule.keep_constant_columns()
        if "columns" in (schema or {}).get("features", ()):
            datamodule.follow(schema)
    return datamodule


def _has_own_tables(run: Run) -> bool:
    return isinstance(run.cli.datamodule, TableDataModule) and run.report["data"]["schema"] is not None


def _joined_to_run(run: Run, config: Any, tables: TableDataModule) -> NewNodes | None:
    """None unless an edge ends at a node of the run that the tables do not list."""
    stored, lenient = run.report["data"], config.clone()
    files = {name: config.data.init_args.get(name) for name in TABLE_FILES}
    with suppress(GraphTrustError):
        if config.data.init_args.unlisted_nodes == "error" and tables.graph is not None:
            return None
    lenient.data.init_args.unlisted_nodes = "add"
    probe = build_data(run, lenient)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        unlisted = probe.node_ids[len(probe.read_records(**files | {"edges": None}, known=[], strict=False).ids) :]
    try:
        own = run.datamodule if unlisted else None
    except GraphTrustError as error:
        warn(f"The new nodes cannot be joined to the run's own graph, so they must stand alone. {error}")
        return None
    if not isinstance(own, GraphDataModule) or set(map(id_key, unlisted)).isdisjoint(map(id_key, own.node_ids)):
        return None
    tombstones = run.unlearning and run.unlearning.ensemble.tombstones
    forgotten = [node for node in unlisted if tombstones and tombstones.covers(node)]
    tables.follow(probe.schema)
    records = tables.read_records(**files, known=own.node_ids + forgotten, strict=False)
    _require_width(probe.num_features, stored)
    return NewNodes(joined(from_data(own.graph), records, forgotten), tables, stored, records.ids)


def _extends_own_graph(run: Run, tables: TableDataModule) -> bool:
    """Whether the run's nodes are in the rows that their ids name, as far as features and edges tell."""
    try:
        own, new = from_data(run.datamodule.graph), from_data(tables.graph)
    except (GraphTrustError, AttributeError):  # It has changed, or is a user's own DataModule.
        return False
    rows = {node: row for row, node in enumerate(new.ids)}
    if not rows.keys() >= set(own.ids):
        return False
    same = new.subgraph(torch.tensor([rows[node] for node in own.ids]))
    hashes = hash_rows(own.x)
    are_distinct = len(hashes.unique()) == len(hashes)  # Otherwise only their edges tell twins apart.
    return hashes.equal(hash_rows(same.x)) and (
        are_distinct or bool(torch.isin(own.edge_keys(), same.edge_keys()).all())
    )


def _training_ids(run: Run) -> frozenset[str] | None:
    """None if the run has not kept them, and its data can no longer be read."""
    if run.cli.privacy and (kept := (run.cli.privacy.served_state() or {}).get("ids")):
        return frozenset(kept)
    with suppress(GraphTrustError):
        if isinstance(run.datamodule, GraphDataModule):
            return TrainingNodes.of(from_data(run.datamodule.graph)).ids
    return None


def _as_they_are(stored: dict[str, Any]) -> dict[str, Any]:
    """For a model that was not trained on tables, the columns must be its features, in order and already scaled."""
    require(
        stored["class_names"],
        "This run stored no schema, since its DataModule is your own. Choose the new graph with --data and --data.*.",
    )
    return {"label_column": None, "class_names": stored["class_names"], "scaling": "none", "ignore_columns": ["label"]}


def _require_width(width: int | None, stored: dict[str, Any]) -> None:
    require(
        None in (width, stored["num_features"]) or width == stored["num_features"],
        f"The new data has {width} features, but the model was trained on {stored['num_features']}. "
        "`graphtrust inspect` shows what was read.",
    )


def require_same_features(datamodule: Any, stored: dict[str, Any]) -> None:
    _require_width(getattr(datamodule, "num_features", None), stored)
    old, new = stored["schema"] or {}, getattr(datamodule, "schema", None) or {}
    for key in ("features", "feature_names"):
        require(
            isinstance(datamodule, TableDataModule) or key not in old or key not in new or old[key] == new[key],
            "The new data has as many features as the model's, but other ones. Give it the same columns in the same "
            "order; `data.schema` in report.json lists them.",
        )
