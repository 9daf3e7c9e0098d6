"""Taking new and corrected data into a run."""

from argparse import Namespace

from lightning_graphtrust.cli.run import Run
from lightning_graphtrust.cli.unseen import choose_data, split_settings
from lightning_graphtrust.core.graph import from_data
from lightning_graphtrust.core.provenance import provenance_of
from lightning_graphtrust.data import GraphDataModule, TableDataModule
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
    """Tables may list only what is new. Any other DataModule is loaded whole, from its changed settings."""
    source, files = run.cli.datamodule, {"nodes": options.nodes, "edges": options.edges}
    if isinstance(source, TableDataModule) and not flags:
        source.follow(run.report["data"]["schema"])
        tombstones = run.sharded.ensemble.tombstones
        assert tombstones is not None
        # A private model has no class that only training nodes have, and those count as unlabelled.
        records = source.read_records(**files, known=known, absent=tombstones.covers, strict=not run.report.private)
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
    takes = run.cli.config.data.get("init_args", {})
    for name, path in files.items():
        require(
            path is None or name in takes,
            f"This run's {type(source).__name__} reads no table of {name}. Name the new data with --data.* flags, or "
            "call ShardedUnlearning.update.",
        )
        flags = flags + [f"--data.{name}={path}"] * bool(path)
    data = choose_data(run, Namespace(nodes=None, edges=None, graphs=None), flags)
    require(isinstance(data, GraphDataModule), "An update needs one of our DataModules, or ShardedUnlearning.update.")
    assert isinstance(data, GraphDataModule)
    provenance = provenance_of(data.test_dataloader(), data)
    Problems(provenance.problems("records")).refuse()
    require(not provenance.numbered, "An update needs ids. Give the graph a `node_id`.")
    require(data.class_names == run.report["data"]["class_names"], "The new data has other classes. Set class_names.")
    return Additions.of(data.graph)
