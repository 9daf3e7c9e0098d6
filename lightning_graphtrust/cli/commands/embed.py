"""Embedding whole graphs."""

from argparse import Namespace
from typing import Any

import numpy as np

from lightning_graphtrust.cli.embed_input import GraphInput, read_input
from lightning_graphtrust.cli.embed_output import check_files, description_of, write_files
from lightning_graphtrust.cli.options.embed import given_flags, refuse_flags
from lightning_graphtrust.core.files import read_json
from lightning_graphtrust.embed import ADOGE, HomomorphismDensities, plot_spectral_density
from lightning_graphtrust.embed.batch import UntidyEdgesError
from lightning_graphtrust.embed.patterns import CLASSES
from lightning_graphtrust.embed.transformer import FORMAT
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.report.summary import table

Lines = list[tuple[str, str]]

_SETTINGS = {
    "adoge": ("bins", "aggregates", "signals", "pairs", "histogram", "probes"),
    "hom": ("patterns", "draws", "treewidth", "max_nodes"),
}
_ONLY_ADOGE = (*_SETTINGS["adoge"], "plot", "label_column", "feature_columns", "edge_weights", "weight_column")
_PRIVACY = ("epsilon", "delta", "max_degree", "mechanism")


def embed(options: Namespace, _: list[str]) -> None:
    _check_flags(options)
    check_files(options)
    earlier = _earlier(options)
    found = read_input(options, earlier.get("node_labels"))
    require(
        earlier.get("node_features", found.columns) == found.columns,
        f"{options.like} has the node features {earlier.get('node_features')}, but the input has {found.columns}.",
    )
    transformer = _transformer(options, found)
    try:
        rows, privacy, lines = (_exact if options.epsilon is None else _release)(transformer, found, options)
    except UntidyEdgesError as error:
        raise GraphTrustError(f"{error} --simplify mends self-loops, repeated edges and one-way ones.") from None

    # Nothing in the files may depend on an edge, other than through the rows: a private release is shared as it is.
    names = {
        "graph_ids": [graph.graph_id for graph in found.graphs],
        "feature_names": transformer.get_feature_names_out(found.columns or None).tolist(),
        "labels": found.classes,
    }
    inputs = {"node_labels": found.node_labels, "node_features": found.columns} if options.method == "adoge" else {}
    write_files(options.out, rows, names, transformer.to_dict() | inputs | {"privacy": privacy})
    if options.plot:
        keys = ("bins", "histogram", "dos_moments", "probes", "seed", "device")
        figure = plot_spectral_density(found.graphs, found.classes, **{key: getattr(transformer, key) for key in keys})
        figure.savefig(options.plot)
    wrote = f"{len(rows):,} graphs × {rows.shape[1]:,} features to {options.out}, and {description_of(options.out)}"
    notes = _labelled("Reading", [f"{name}: {value}" for name, value in found.notes.items()])
    print(table([*notes, *lines, ("Wrote", wrote)]))


def _exact(transformer: Any, found: GraphInput, options: Namespace) -> tuple[np.ndarray, None, Lines]:
    rows = transformer.transform(found.graphs) if options.like else transformer.fit_transform(found.graphs)
    return rows, None, [("Privacy", "None: the rows are exact. --epsilon adds noise.")] * (options.method == "hom")


def _release(transformer: Any, found: GraphInput, options: Namespace) -> tuple[np.ndarray, dict[str, Any], Lines]:
    release = transformer.release(found.graphs, **given_flags(options, _PRIVACY))
    lines = [
        ("Privacy", release.report.statement),
        *_labelled("Not covered", release.report.not_covered),
        ("Attack", transformer.attack(found.graphs, release).statement),
        ("Share", "Only the two files. This summary counts edges and reads the clean graphs, so keep it private."),
    ]
    return release.embeddings, release.report.to_dict(), lines


def _labelled(label: str, texts: list[str]) -> Lines:
    return [("" if number else label, text) for number, text in enumerate(texts)]


def _check_flags(options: Namespace) -> None:
    if options.method == "adoge":
        refuse_flags(options, _PRIVACY, "needs --method hom. A-DOGE has no private form.")
        refuse_flags(options, _SETTINGS["hom"], "needs --method hom.")
    else:
        refuse_flags(options, _ONLY_ADOGE, "needs --method adoge.")
    if options.epsilon is None:
        refuse_flags(options, _PRIVACY, "needs --epsilon. Without it, nothing is private.")
    if options.like:
        refuse_flags(options, (*_SETTINGS[options.method], "seed"), "cannot change the settings that --like gives.")
    if options.patterns != ["treewidth"]:
        refuse_flags(options, ("treewidth",), "needs --patterns treewidth.")
    if not _samples(options):
        refuse_flags(options, ("draws", "max_nodes"), f"needs a class as --patterns: {', '.join(CLASSES)}.")


def _samples(options: Namespace) -> bool:
    return len(options.patterns or ()) == 1 and options.patterns[0] in CLASSES


def _earlier(options: Namespace) -> dict[str, Any]:
    """What ``--like`` names. How it read its input is not in there, so the flags must say the same again."""
    if not options.like:
        return {}
    require(options.like.is_file(), f"There is no file {options.like}. --like takes an earlier embedding's JSON file.")
    earlier = read_json(options.like, FORMAT)
    method = "adoge" if earlier.get("method") == ADOGE.__name__ else "hom"
    require(method == options.method, f"{options.like} does not describe an embedding by --method {options.method}.")
    require(
        not earlier.get("privacy") or options.epsilon is not None,
        f"{options.like} describes a private release, but --like takes only its patterns. Give --epsilon again, or "
        "--patterns in place of --like for exact rows.",
    )
    require(
        options.label_column is None or earlier.get("settings", {}).get("node_label"),
        f"--label_column would change the columns: {options.like} has no node labels from a table.",
    )
    return earlier


def _transformer(options: Namespace, found: GraphInput) -> Any:
    kind: Any = ADOGE if options.method == "adoge" else HomomorphismDensities
    settings = given_flags(options, (*_SETTINGS[options.method], "seed")) | (found.settings if kind is ADOGE else {})
    if _samples(options):
        settings["patterns"] = options.patterns[0]
    transformer = kind.load(options.like) if options.like else kind(**settings)
    return transformer.set_params(device=options.device, progress=not options.quiet)
