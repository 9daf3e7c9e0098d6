"""``graphtrust fit`` on users' own files with no model flag, against scikit-learn and against a GCN.

The files are those of ``small_tables``, ``nba`` and ``twitch`` under ``$GRAPHTRUST_DATA``.
"""

import os
import time
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch_geometric.utils import to_scipy_sparse_matrix

from benchmarks.common import fit, run_parts, table
from lightning_graphtrust.cli.parser import GraphTrustCLI

SPLITS = range(5)
TABLES = {
    "Wisconsin": ("small_tables/wisconsin.content", "small_tables/wisconsin.cites", "--data.label_column -1"),
    "email-Eu-core": (
        "small_tables/email-Eu-core-department-labels.txt",
        "small_tables/email-Eu-core.txt",
        "--data.nodes_header false --data.edges_header false",
    ),
    "Political books": (
        "small_tables/political-books-nodes.csv",
        "small_tables/political-books-edges.csv",
        "--data.label_column political_ideology --data.ignore_columns [Label]",
    ),
    "NBA": (
        "nba/nba.csv",
        "nba/nba_relationship.txt",
        "--data.id_column user_id --data.label_column SALARY --data.unlisted_nodes drop",
    ),
    "Twitch's columns": (
        "twitch/ENGB/musae_ENGB_target.csv",
        "twitch/ENGB/musae_ENGB_edges.csv",
        "--data.id_column new_id --data.label_column mature --data.ignore_columns [id]",
    ),
}


def flags_of(name: str, split: int) -> str:
    root, (nodes, edges, others) = Path(os.environ["GRAPHTRUST_DATA"]), TABLES[name]
    files = f"--data.nodes {root / nodes} --data.edges {root / edges}"
    return f"--data TableDataModule {files} {others} --data.split_seed {split}"


def scikit_learn(flags: str) -> dict[str, float]:
    """Both models with their defaults, on the columns or, if there are none, on the rows of the adjacency matrix."""
    data: Any = GraphTrustCLI(flags.split()).datamodule
    graph = data.graph
    adjacency = to_scipy_sparse_matrix(graph.edge_index, num_nodes=graph.num_nodes)
    x, y = adjacency.toarray() if data.featureless else graph.x.to_dense().numpy(), graph.y.numpy()
    train, test = (mask.numpy() & (y >= 0) for mask in (graph.train_mask, graph.test_mask))
    scaling = [] if np.isin(x, (0, 1)).all() else [StandardScaler()]
    models = {
        "Logistic regression": make_pipeline(*scaling, LogisticRegression(max_iter=1000)),
        "Gradient boosting": HistGradientBoostingClassifier(random_state=0),
    }
    return {name: model.fit(x[train], y[train]).score(x[test], y[test]) for name, model in models.items()}


def timed_fit(flags: str) -> tuple[dict[str, Any], float]:
    start = time.process_time()
    return fit(flags), time.process_time() - start


def accuracy() -> str:
    rows = []
    for name in TABLES:
        reports = [fit(flags_of(name, split)) for split in SPLITS]
        peers = [scikit_learn(flags_of(name, split)) for split in SPLITS]
        ours, theirs = (
            mean(each["test"]["accuracy"] for each in reports),
            {k: mean(p[k] for p in peers) for k in peers[0]},
        )
        taken = ", ".join(each["config"]["model.arch"] for each in reports)
        rows.append((name, ours, *theirs.values(), f"{100 * (ours - max(theirs.values())):+.1f}", taken))
    return table(("Table", "`auto`", *theirs, "Lead, in points", "Taken"), rows)


def cost() -> str:
    """Of the whole command, in CPU time."""
    rows = []
    fit(flags_of("Political books", 0))  # The first fit imports what all need.
    for name in TABLES:
        auto, gcn = (timed_fit(f"{flags_of(name, 0)} --model.arch {arch}")[1] for arch in ("auto", "gcn"))
        rows.append((name, f"{auto:.1f} s", f"{gcn:.1f} s", f"{auto / gcn:.1f}×"))
    return table(("Table", "`auto`", "One GCN", "Ratio"), rows)


if __name__ == "__main__":
    run_parts({"accuracy": accuracy, "cost": cost})
