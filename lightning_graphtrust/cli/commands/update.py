"""Taking new and corrected data into a run."""

from argparse import Namespace
from typing import Any

from lightning_graphtrust.cli.run import Run
from lightning_graphtrust.cli.unseen import (
    TABLE_FILES,
    build_data,
    data_config,
    names_data,
    require_same_features,
    split_settings,
)
from lightning_graphtrust.core.graph import from_data
from lightning_graphtrust.core.provenance import provenance_of
from lightning_graphtrust.data import EvolvingDataModule, GraphDataModule, TableDataModule
from lightning_graphtrust.data.splits import MASKS
from lightning_graphtrust.errors import Problems, require
from lightning_graphtrust.report import summary, wording
from lightning_graphtrust.unlearning.additions import Additions
from lightning_graphtrust.unlearning.updates import UpdatePreview


def update(options: Namespace, settings: list[str]) -> None:
    flags, settings = split_settings(settings)
    require(options.nodes or options.edges or flags, "The update is empty. Give it --nodes, --edges, or both.")
    run = Run(options.run_dir, settings)
    known = list(dict.fromkeys(from_data(run.sharded.graph).ids))
    with run.ranks.together():  # Only rank 0 needs the files.
        additions = _read(run, options, flags, known) if run.ranks.leads else None
    outcome = run.sharded.update(
        run.ranks.broadcast(additions), restore_features=options.restore_features, dry_run=options.dry_run
    )
    details = outcome.details or {}
    counts = [f"{wording.words(name)}: {value:,}" for name, value in details.items() if type(value) is int and value]
    unit = " (an edge counts once in each direction)" * any("edges" in each for each in counts)
    print(summary.table([("Update", ", ".join(counts) + unit or "nothing new")]))
    if details.get("forgotten_features_left_out"):
        print("Forgotten features stay zero. If the new values are wanted, name their nodes with --restore_features.")
    if isinstance(outcome, UpdatePreview):
        print(summary.describe_dry_run("update", outcome.shards, run.report["unlearning"].get("num_shards")))
        return
    print(summary.describe_receipt(outcome.to_dict()))
    run.close()


def _read(run: Run, options: Namespace, flags: list[str], known: list[str]) -> Additions:
    """Tables may list only what is new. Snapshots and any other data are loaded whole, from their changed settings."""
    source, files = run.cli.datamodule, {name: path for name in ("nodes", "edges") if (path := getattr(options, name))}
    for name in files:
        require(
            name in run.cli.config.data.get("init_args", {}),
            f"This run's {type(source).__name__} reads no table of {name}. Name the new data with --data.* flags, or "
            "call ShardedUnlearning.update.",
        )
    config = data_config(run, flags + [f"--data.{name}={path}" for name, path in files.items()])
    data = build_data(run, config)
    if files and isinstance(data, TableDataModule) and not (flags and isinstance(data, EvolvingDataModule)):
        named = {name: config.data.init_args[name] for name in TABLE_FILES if names_data(flags, name)}
        return _listed(run, data, named | files, known)

    require_same_features(data, run.report["data"])
    require(isinstance(data, GraphDataModule), "An update needs one of our DataModules, or ShardedUnlearning.update.")
    assert isinstance(data, GraphDataModule)
    provenance = provenance_of(data.test_dataloader(), data)
    Problems(provenance.problems("records")).refuse()
    require(not provenance.numbered, "An update needs ids. Give the graph a `node_id`.")
    require(data.class_names == run.report["data"]["class_names"], "The new data has other classes. Set class_names.")
    return Additions.of(data.graph)


def _listed(run: Run, tables: TableDataModule, files: dict[str, Any], known: list[str]) -> Additions:
    tombstones = run.sharded.ensemble.tombstones
    assert tombstones is not None
    # A private model has no class that only training nodes have, and those count as unlabelled.
    records = tables.read_records(**files, known=known, absent=tombstones.covers, strict=not run.report.private)
    split = {name: column for name, column in records.columns.items() if name in MASKS}
    given = {name: column for name, column in records.columns.items() if name in records.given}
    return Additions(
        ids=[*records.ids, *known, *records.new_ids],
        listed=len(records.ids),
        columns={**given, **(split if "split" in records.given else {})},
        edge_index=records.edge_index + len(records.ids),
        edge_columns={} if records.edge_weight is None else {"edge_weight": records.edge_weight},
        defaults={**split},
    )
