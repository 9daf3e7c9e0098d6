"""Choosing the data for a finished run: its own, or a graph that its model has never seen."""

import json
from argparse import Namespace as Options
from typing import Any

from jsonargparse import Namespace
from lightning.pytorch import LightningDataModule

from lightning_graphtrust.cli.run import Run
from lightning_graphtrust.data import TableDataModule
from lightning_graphtrust.errors import require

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


def table_flags(options: Options, switch: dict[str, Any] | None) -> list[str]:
    """``--nodes`` and ``--edges`` as settings. ``switch`` holds the arguments if the data was no TableDataModule."""
    if options.nodes is None and options.edges is None:
        return []
    require(options.nodes and options.edges, "A new graph needs both --nodes and --edges.")
    arguments = (switch or {}) | {"nodes": options.nodes, "edges": options.edges}
    data = {"init_args": arguments} if switch is None else {"class_path": _TABLES, "init_args": arguments}
    return ["--config", json.dumps({"data": data})]


def choose_data(run: Run, options: Options, flags: list[str]) -> LightningDataModule:
    """The run's own data, unless flags name other data. Tables are read with the run's stored schema."""
    stored = run.report["data"]
    from_tables = isinstance(run.cli.datamodule, TableDataModule)
    flags = table_flags(options, None if from_tables else _as_plain_numbers(stored, options)) + flags
    if not flags:
        return run.datamodule
    config = run.cli.parser.parse_args(["--config", str(run.dir.config), *flags])
    datamodule: LightningDataModule = run.cli._instantiate(Namespace(data=config.data)).data
    if from_tables and isinstance(datamodule, TableDataModule):
        datamodule.follow(stored["schema"])
    _require_same_features(datamodule, stored)
    return datamodule


def _as_plain_numbers(stored: dict[str, Any], options: Options) -> dict[str, Any]:
    """For a model that was not trained on tables, the columns must be its features as they are."""
    require(
        not options.nodes or (stored["schema"] or {}).get("level") != "graph",
        "This model classifies whole graphs. Give it a new collection with --data.name null --data.path FOLDER.",
    )
    require(
        not options.nodes or stored["class_names"],
        "This run stored no schema, since its DataModule is your own. Choose the new graph with --data and --data.*.",
    )
    features = (stored["schema"] or {}).get("features")
    if isinstance(features, dict) and "columns" in features:  # Snapshots that were read from tables.
        edges = {"weight_column": None, "directed": False, "self_loops": False, "merge": "mean"}
        plain = {"id_column": "id", "label_column": None, "unnamed_columns": None, "edges": edges}
        return {"schema": plain | stored["schema"] | {"format": 1, "class_names": stored["class_names"]}}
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
