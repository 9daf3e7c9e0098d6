"""Embedding whole graphs."""

import csv
import io
import zipfile
from argparse import Namespace
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from torch_geometric.data import Data

from lightning_graphtrust.cli.output import check_output
from lightning_graphtrust.data.collection_graphs import clean_edges
from lightning_graphtrust.data.tu import NAMED_SETS, locate_tu, read_tu
from lightning_graphtrust.embed import ADOGE, HomomorphismDensities, plot_spectral_density
from lightning_graphtrust.embed._transformer import FORMAT
from lightning_graphtrust.embed.patterns import CLASSES
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.files import read_json, write_atomically, write_json
from lightning_graphtrust.memory import require_memory
from lightning_graphtrust.report.predictions import as_text
from lightning_graphtrust.report.summary import table

_SETTINGS = {
    "adoge": ("bins", "aggregates", "signals", "pairs", "histogram", "probes", "seed"),
    "hom": ("patterns", "draws", "treewidth", "max_nodes", "seed"),
}
_PRIVACY = ("epsilon", "delta", "max_degree", "mechanism")
_COLUMNS = ("graph_column", "source_column", "target_column", "weight_column", "node_column", "label_column")
_TABLE = (*_COLUMNS, "feature_columns", "nodes", "edges_header", "nodes_header", "delimiter", "encoding", "decimal")


@dataclass(frozen=True)
class _Input:
    """``settings`` tell A-DOGE where the node data is, and ``columns`` name the features."""

    graphs: list[Data]
    notes: dict[str, int | str]
    settings: dict[str, Any]
    columns: list[str]
    classes: list[str] | None = None
    node_labels: list[list[int]] = field(default_factory=list)


def embed(options: Namespace, _: list[str]) -> None:
    _check_flags(options)
    out, beside = options.out, options.out.with_suffix(".json")
    for path in filter(None, (out, beside, options.plot)):
        check_output(path)
        spent = " A second private release of the same graphs spends ε again." * (options.epsilon is not None)
        require(options.overwrite or not path.exists(), f"{path} exists. Choose another name, or --overwrite.{spent}")
    earlier = read_json(options.like, FORMAT) if options.like else {}
    found = _read(options, earlier.get("node_labels"))
    require(
        earlier.get("node_features", found.columns) == found.columns or options.method == "hom",
        f"{options.like} has the node features {earlier.get('node_features')}, but the input has {found.columns}.",
    )
    transformer = _transformer(options, found)
    lines: list[tuple[str, str]] = [(name.capitalize(), str(value)) for name, value in found.notes.items()]
    if options.epsilon is None:
        rows = transformer.transform(found.graphs) if options.like else transformer.fit_transform(found.graphs)
        privacy = None
    else:
        release = transformer.release(found.graphs, **_given(options, _PRIVACY))
        rows, privacy = release.embeddings, release.report.to_dict()
        attack = transformer.attack(found.graphs, release)
        lines += [("Privacy", release.report.statement), *(("Not covered", text) for text in privacy["not_covered"])]
        lines.append(("Attack", f"{attack.statement} They are not in the files."))

    # Nothing below may depend on an edge, other than through the rows: a private release is shared as it is.
    names = {
        "graph_ids": [graph.graph_id for graph in found.graphs],
        "feature_names": transformer.get_feature_names_out(found.columns or None).tolist(),
        "labels": found.classes,
    }
    inputs = {"node_labels": found.node_labels, "node_features": found.columns} if options.method == "adoge" else {}
    write_atomically(out, _encode(out.suffix.lower(), rows, names))
    write_json(beside, transformer.to_dict() | inputs | {"privacy": privacy, **names})
    if options.plot:
        keys = ("bins", "histogram", "dos_moments", "probes", "seed", "device")
        figure = plot_spectral_density(found.graphs, found.classes, **{key: getattr(transformer, key) for key in keys})
        figure.savefig(options.plot)
    print(table([*lines, ("Wrote", f"{len(rows):,} graphs × {rows.shape[1]:,} features to {out}, and {beside}")]))


def _given(options: Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def _refuse(options: Namespace, names: tuple[str, ...], reason: str) -> None:
    if given := _given(options, names):
        raise GraphTrustError(f"--{next(iter(given))} {reason}")


def _check_flags(options: Namespace) -> None:
    require(options.out.suffix.lower() in (".npz", ".npy", ".csv"), "--out must end in .npz, .npy or .csv.")
    require(not options.plot or options.plot.suffix in (".png", ".svg", ".pdf"), "--plot must be a PNG, SVG or PDF.")
    if options.method == "adoge":
        _refuse(options, _PRIVACY, "needs --method hom. A-DOGE has no private form.")
        _refuse(options, _SETTINGS["hom"][:-1], "needs --method hom.")
    else:
        _refuse(options, (*_SETTINGS["adoge"][:-1], "plot", "label_column", "feature_columns"), "needs --method adoge.")
    if options.epsilon is None:
        _refuse(options, _PRIVACY, "needs --epsilon. Without it, nothing is private.")
    if options.like:
        _refuse(options, _SETTINGS[options.method], "cannot change the settings that --like gives.")
    elif not _samples(options):
        _refuse(options, ("draws", "treewidth", "max_nodes"), f"needs a class as --patterns: {', '.join(CLASSES)}.")


def _samples(options: Namespace) -> bool:
    return len(options.patterns or ()) == 1 and options.patterns[0] in CLASSES


def _transformer(options: Namespace, found: _Input) -> Any:
    kind: Any = ADOGE if options.method == "adoge" else HomomorphismDensities
    settings = _given(options, _SETTINGS[options.method]) | (found.settings if kind is ADOGE else {})
    if _samples(options):
        settings["patterns"] = options.patterns[0]
    transformer = kind.load(options.like) if options.like else kind(**settings)
    return transformer.set_params(device=options.device, progress=not options.quiet)


def _read(options: Namespace, node_labels: list[list[int]] | None) -> _Input:
    path = Path(options.input).expanduser()
    if not path.exists() and options.input.upper() in NAMED_SETS:
        path = locate_tu(options.input.upper())
    require(path.exists(), f"There is no {path}, nor is it one of the sets {', '.join(NAMED_SETS)}.")
    is_archive = path.suffix.lower() == ".zip" or (path.suffix.lower() != ".xlsx" and zipfile.is_zipfile(path))
    if not (is_archive or (path.is_dir() and not any(path.rglob("*.parquet")))):
        return _read_table(path, options)
    _refuse(options, _TABLE, f"is for an edge table, but {path} is a TU data set.")
    used = options.method == "adoge"
    found = read_tu(
        path, node_labels=node_labels if used else [], node_attributes=used, edge_weights=options.edge_weights
    )
    notes = found.notes | (clean_edges(found.graphs, directed=False, self_loops=False) if options.simplify else {})
    settings = {"label_columns": sum(map(len, found.node_labels))} if found.feature_names else {}
    classes = [found.class_names[int(graph.y)] for graph in found.graphs] if found.class_names else None
    return _Input(found.graphs, notes, settings, found.feature_names, classes, found.node_labels)


def _read_table(path: Path, options: Namespace) -> _Input:
    from lightning_graphtrust.data.graph_table import GraphColumns, read_graph_table
    from lightning_graphtrust.data.tables import Dialect

    require(not options.edge_weights, "--edge_weights is for a TU data set. For a table, give --weight_column.")
    require(
        options.epsilon is None or options.nodes,
        "A private release publishes each graph's number of nodes, which would reveal edges if it were read off them. "
        "List the nodes in a table with a graph and a node column, and give it as --nodes.",
    )
    features = options.feature_columns or []
    columns = GraphColumns(*(getattr(options, name) for name in _COLUMNS), features)  # type: ignore[call-arg]
    shared = _given(options, ("delimiter", "encoding", "decimal"))
    dialects = (Dialect(header=header, **shared) for header in (options.edges_header, options.nodes_header))
    graphs, notes = read_graph_table(path, options.nodes, columns, *dialects)
    notes |= clean_edges(graphs, directed=False, self_loops=not options.simplify)
    settings = {"node_label": None if options.label_column is None else "node_label", "label_columns": 0}
    return _Input(graphs, notes, settings, features)


def _encode(suffix: str, rows: np.ndarray, names: dict[str, Any]) -> bytes:
    require_memory(rows.nbytes * (6 if suffix == ".csv" else 1), "Writing the embeddings", "Use fewer features.")
    if suffix == ".csv":
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        leading = {"graph": names["graph_ids"]} | ({"label": names["labels"]} if names["labels"] else {})
        writer.writerow([*leading, *names["feature_names"]])
        for row, *cells in zip(rows, *leading.values(), strict=True):
            writer.writerow([*map(as_text, cells), *row.tolist()])
        return text.getvalue().encode()
    content = io.BytesIO()
    if suffix == ".npy":
        np.save(content, rows)
    else:
        np.savez(content, embeddings=rows, **{name: values for name, values in names.items() if values})
    return content.getvalue()
