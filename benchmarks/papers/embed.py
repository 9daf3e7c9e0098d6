"""The accuracy of both embeddings, and what privacy costs, for docs/results/embeddings.md.

Usage: python -m benchmarks.papers.embed [PART ...]
"""

from collections.abc import Sequence
from functools import cache
from statistics import mean
from typing import Any

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.common import bare_trainer, fit, plot, run_parts, table
from benchmarks.papers._generated_graphs import band_pass, block_models
from lightning_graphtrust import GraphClassifier
from lightning_graphtrust.data import GraphCollectionDataModule
from lightning_graphtrust.embed import ADOGE, HomomorphismDensities

SMALL_TREES, DRAWN_TREES = {}, {"patterns": "trees", "draws": 50}
CYCLES = {"patterns": ["C3", "C4"]}
# The degree bounds are the sets' own maxima, which only a benchmark may treat as public.
DENSITY_ROWS = (
    ("REDDIT-BINARY", "4 smallest trees", SMALL_TREES, None),
    ("REDDIT-BINARY", "50 tree draws", DRAWN_TREES, None),
    ("PROTEINS", "50 tree draws", DRAWN_TREES, 25),
    ("NCI1", "50 tree draws", DRAWN_TREES, 4),
    ("Block model", "C3 and C4", CYCLES, None),
    ("Block model", "50 tree draws", DRAWN_TREES, None),
)


@cache
def labelled(name: str) -> tuple[Sequence[Any], np.ndarray, np.ndarray]:
    """The graphs, their classes, and their numbers of nodes as a column."""
    graphs = block_models() if name == "Block model" else GraphCollectionDataModule(name=name).graphs
    return graphs, np.array([int(graph.y) for graph in graphs]), np.array([[graph.num_nodes] for graph in graphs])


def folds(seed: int, count: int = 10) -> StratifiedKFold:
    return StratifiedKFold(count, shuffle=True, random_state=seed)


def svm(rows: np.ndarray, y: np.ndarray, splits: Sequence[tuple[np.ndarray, np.ndarray]]) -> float:
    """An RBF SVM whose columns, scaling, γ and C all come from the training fold alone."""
    scores = []
    for train, test in splits:
        varying = rows[:, rows[train].std(0) > 1e-12]
        scaled = StandardScaler().fit(varying[train]).transform(varying)
        distances = euclidean_distances(scaled, scaled[train], squared=True)
        kernel = np.exp(-distances / (np.median(distances[train]) or 1))
        search = GridSearchCV(SVC(kernel="precomputed"), {"C": [0.1, 1, 10, 100, 1000]}, cv=folds(0, 3))
        scores.append(search.fit(kernel[train], y[train]).score(kernel[test], y[test]))
    return 100 * mean(scores)


def adoge() -> str:
    """Ten folds, shuffled three times."""
    rows = []
    for name in ("PROTEINS", "IMDB-BINARY", "REDDIT-BINARY", "AIDS"):
        graphs, y, sizes = labelled(name)
        splits = [split for seed in range(3) for split in folds(seed).split(y, y)]
        embeddings = [ADOGE(pairs=name != "AIDS").fit_transform(graphs), ADOGE(signals="none").fit_transform(graphs)]
        rows.append([name, *(f"{svm(each, y, splits):.1f}" for each in (*embeddings, sizes))])
    return table(["Set", "A-DOGE", "DOS alone", "Node count alone"], rows)


def bands() -> str:
    """One split, which the GCN shares. Its depth is chosen on validation graphs, which the SVMs leave unused."""
    graphs = band_pass()
    data, y = GraphCollectionDataModule(graphs), np.array([int(graph.y) for graph in graphs])
    part = np.array([graph.split for graph in graphs])
    split = [(np.flatnonzero(part == "train"), np.flatnonzero(part == "test"))]
    scores = [svm(ADOGE(signals=signals).fit_transform(graphs), y, split) for signals in ("attributes", "none")]
    scores.append(max(_gcn(data, layers) for layers in (2, 3, 5))[1])
    scores.append(svm(np.array([[graph.num_nodes] for graph in graphs]), y, split))
    return table(["A-DOGE", "DOS alone", "GCN", "Node count alone"], [[f"{score:.1f}" for score in scores]])


def _gcn(data: GraphCollectionDataModule, layers: int) -> tuple[float, float]:
    torch.manual_seed(0)
    module = GraphClassifier(arch="gcn", num_layers=layers, pooling="mean")
    trainer = bare_trainer(max_epochs=60, limit_val_batches=1.0, check_val_every_n_epoch=60)
    trainer.fit(module, data)
    validation = float(trainer.callback_metrics["val_accuracy"])
    return validation, 100 * trainer.test(module, data, verbose=False)[0]["test_accuracy"]


def classify(name: str, embedding: HomomorphismDensities | None, rows: np.ndarray) -> float:
    """Ten folds of one stored release, so that training and test rows are noisy alike."""
    if name == "Block model":  # Its graphs have one size.
        model = make_pipeline(StandardScaler(), KNeighborsClassifier(5))
    else:
        model = HistGradientBoostingClassifier(max_iter=40, max_depth=4, early_stopping=False)
        rows = embedding.rescale(rows) if embedding else rows
    return 100 * float(cross_val_score(model, rows, labelled(name)[1], cv=folds(0)).mean())


def released(name: str, embedding: HomomorphismDensities, epsilon: float, **settings: Any) -> float:
    """The mean over three draws of the noise."""
    graphs = labelled(name)[0]
    return mean(classify(name, embedding, embedding.release(graphs, epsilon, **settings).embeddings) for _ in range(3))


def densities() -> str:
    rows = []
    for name, label, settings, bound in DENSITY_ROWS:
        (graphs, _, sizes), embedding = labelled(name), HomomorphismDensities(**settings).fit()
        scores = [classify(name, None, sizes), classify(name, embedding, embedding.transform(graphs))]
        scores += [released(name, embedding, 1.0, max_degree=bound, mechanism=kind) for kind in ("analytic", "tcdp")]
        attack = embedding.attack(graphs, embedding.release(graphs, 1.0, max_degree=bound))
        found = " / ".join(f"{share:.3f}" for share in (attack.clean, attack.plain, attack.informed, attack.node_count))
        rows.append([name, label, bound or "", *(f"{score:.1f}" for score in scores), found])
    header = ["Set", "Patterns", "Degree bound", "Node count alone", "No noise", "ε = 1", "ε = 1, `tcdp`"]
    return table([*header, "Re-identified: clean / plain / informed / by count"], rows)


def tradeoff() -> str:
    epsilons, rows = (0.1, 0.3, 1, 3, 10), []
    classes = {
        "Block model": {"Trees": SMALL_TREES, "Cycles": CYCLES, "Fans": {"patterns": ["F3", "F4"]}},
        "IMDB-BINARY": {"Trees": SMALL_TREES, "Cycles": CYCLES, "Fans": {"patterns": ["F3", "F4"]}},
        "REDDIT-BINARY": {"Trees": SMALL_TREES},
    }
    with plot("embeddings", len(classes)) as panels:
        for axes, (name, choices) in zip(panels, classes.items(), strict=True):
            baseline = classify(name, None, labelled(name)[2])
            for label, settings in choices.items():
                scores = [released(name, HomomorphismDensities(**settings).fit(), epsilon) for epsilon in epsilons]
                axes.plot(epsilons, scores, marker="o", label=label)
                rows.append([name, label, *(f"{score:.1f}" for score in (*scores, baseline))])
            axes.axhline(baseline, color="0.4", linestyle=":", label="Node count alone")
            axes.set(title=name, xscale="log", xlabel="ε", ylabel="Accuracy, %")
            axes.legend()
    return table(["Set", "Patterns", *(f"ε = {epsilon}" for epsilon in epsilons), "Node count alone"], rows)


def heads() -> str:
    reports = {name: fit(f"-c configs/papers/embed_{name}.yaml") for name in ("adoge", "hom")}
    rows = [(f"`embed_{name}.yaml`", each["data"]["name"], each["test"]["accuracy"]) for name, each in reports.items()]
    return table(["Config", "Set", "Test accuracy"], rows)


if __name__ == "__main__":
    run_parts({part.__name__: part for part in (adoge, bands, densities, tradeoff, heads)})
