"""Choosing the data for a finished run: its own, or a graph that its model has never seen."""

import json
from argparse import Namespace as Options
from typing import Any

from lightning.pytorch import LightningDataModule

from lightning_graphtrust.cli.run import Run
from lightning_graphtrust.data import TableDataModule
from lightning_graphtrust.errors import require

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
    return ["--config", json.dumps({"data": data})]


def choose_data(run: Run, options: Options, flags: list[str]) -> LightningDataModule:
    """The run's own data, unless flags name other data. Tables are read with the run's stored schema."""
    stored = run.report["data"]
    own_tables = isinstance(run.cli.datamodule, TableDataModule) and stored["schema"] is not None
    flags = source_flags(options, stored, own_tables) + flags
    if not flags:
        return run.datamodule
    config = run.cli.parser.parse_args(["--config", str(run.dir.config), *flags])
    if own_tables:
        _unjoin(config.data.init_args, run.cli.config.data.init_args, flags)
    datamodule: LightningDataModule = run.cli.build_data(config)
    if own_tables and isinstance(datamodule, TableDataModule):
        datamodule.follow(stored["schema"])
    _require_same_features(datamodule, stored)
    return datamodule


def _unjoin(new: Any, old: Any, flags: list[str]) -> None:
    """The files of labels and features that were joined to the run's node table do not describe another one."""
    for name in ("labels", "features") if new.get("nodes") != old.get("nodes") else ():
        if new.get(name) == old.get(name) is not None and not any(
            flag.partition("=")[0] == f"--data.{name}" for flag in flags
        ):
            new[name] = None


def _as_they_are(stored: dict[str, Any]) -> dict[str, Any]:
    """For a model that was not trained on tables, the columns must be its features, in order and already scaled."""
    require(
        stored["class_names"],
        "This run stored no schema, since its DataModule is your own. Choose the new graph with --data and --data.*.",
    )
    return {"label_column": None, "class_names": stored["class_names"], "scaling": "none", "ignore_columns": ["label"]}


def _require_same_features(datamodule: Any, stored: dict[str, Any]) -> None:
    width = getattr(datamodule, "num_features", None)
    require(
        None in (width, stored["num_features"]) or width == stored["num_features"],
        f"The new data has {width} features, but the model was trained on {stored['num_features']}. "
        "`graphtrust inspect` shows what was read.",
    )
    old, new = stored["schema"] or {}, getattr(datamodule, "schema", None) or {}
    for key in ("features", "feature_names"):
        require(
            isinstance(datamodule, TableDataModule) or key not in old or key not in new or old[key] == new[key],
            "The new data has as many features as the model's, but other ones. Give it the same columns in the same "
            "order; `data.schema` in report.json lists them.",
        )
