"""Igamberdiev and Habernal's experiments, for docs/results/privacy.md.

Usage: python -m benchmarks.papers.privacy [PART ...]
"""

from functools import cache
from statistics import mean
from typing import Any

import torch

from benchmarks.common import plot, run_parts, spread, table
from lightning_graphtrust.cli.parser import GraphTrustCLI
from lightning_graphtrust.data import GraphDataModule

CITATIONS = ("cora", "citeseer")
EPSILONS = (1, 2, 8)
MODELS = {"GCN": "", "Linear": "-c configs/papers/privacy_linear.yaml"}
SCORES = {
    "accuracy_without_training_nodes": ", covered",
    "accuracy": ", whole graph",
    "accuracy_without_edges": ", no edges",
}
PLAIN = "--privacy null --model.lr 0.01 --model.dropout 0.5 --model.weight_decay 0.0005"


def run(name: str, flags: str, seed: int, share: float) -> dict[str, float]:
    """The test scores, and ``validation``, of a fit on a random ``share`` of the training nodes."""
    config = f"-c configs/papers/privacy_{name}.yaml" if name else ""
    line = f"{config} {flags} --include_uncovered --seed_everything {seed} --trainer.enable_progress_bar false"
    cli = GraphTrustCLI(line.split())
    graph, privacy = cli.datamodule.graph, cli.guarantees.get("privacy")
    graph.train_mask = graph.train_mask & (torch.rand(graph.num_nodes) < share)
    data, trainer = GraphDataModule(graph), cli.scoring_trainer(list(cli.guarantees.values()), logger=False)
    trainer.fit(cli.model, data)
    validation = float(trainer.callback_metrics["val_accuracy"])
    [scores] = trainer.test(cli.model, data, verbose=False)
    return {"accuracy": scores["test_accuracy"], "validation": validation} | getattr(privacy, "test_scores", {})


@cache
def runs(name: str, flags: str, count: int = 3, share: float = 1.0) -> dict[str, list[float]]:
    found = [run(name, flags, seed, share) for seed in range(count)]
    return {score: [each[score] for each in found] for score in found[0]}


def private(model: str, epsilon: float, splits: int | str = "singleton") -> str:
    slower = " --model.lr 0.1" * (model == "Linear" and epsilon >= 8)
    return f"{MODELS[model]}{slower} --privacy.epsilon {epsilon} --privacy.num_splits {splits}"


def defaults() -> str:
    """Cora with ``--privacy.epsilon 4`` and at most the architecture. Five runs each."""
    rows = []
    for arch in ("", "linear", "gcn", "sage"):
        flags = f"--data CitationDataModule --data.name Cora --privacy.epsilon 4 {arch and f'--model.arch {arch}'}"
        found = runs("", f"{flags} --trainer.check_val_every_n_epoch 100", 5)
        rows.append([arch or "unset", *(spread(found[score]) for score in SCORES)])
    return table(["--model.arch", "Covered", "Whole graph", "No edges"], rows)


def accuracy() -> str:
    """Five runs each."""
    rows = []
    for label, model, splits, scores in (
        ("Linear, singletons", "Linear", "singleton", SCORES),
        ("Linear, 1,000 splits", "Linear", 1000, ["accuracy"]),
        ("GCN, singletons", "GCN", "singleton", SCORES),
    ):
        cells = [runs(name, private(model, epsilon, splits), 5) for name in CITATIONS for epsilon in EPSILONS]
        rows += [[label + SCORES[score], *(spread(cell[score]) for cell in cells)] for score in scores]
    return table(["Model", *(f"{name}, ε = {epsilon}" for name in CITATIONS for epsilon in EPSILONS)], rows)


def optimizers() -> str:
    """The paper's three settings. Each cell takes the learning rate with the best mean validation accuracy."""
    settings = {
        "Not private": PLAIN,
        "Private, whole graph": private("GCN", 2, 1),
        "Private, 10 splits": private("GCN", 2, 10),
        "Private, singletons": private("GCN", 2),
    }
    rates, rows = {"sgd": (0.3, 3), "adam": (0.01, 0.03)}, []
    for label, flags in settings.items():
        row = [label]
        for name in CITATIONS:
            for optimizer, choices in rates.items():
                tried = [runs(name, f"{flags} --model.optimizer {optimizer} --model.lr {lr}", 2) for lr in choices]
                row.append(spread(max(tried, key=lambda found: mean(found["validation"]))["accuracy"]))
        rows.append(row)
    rows.append(["Not private, MLP", *(cell for name in CITATIONS for cell in ("", _mlp(name)))])
    return table(["GCN, ε = 2", *(f"{name}, {optimizer}" for name in CITATIONS for optimizer in rates)], rows)


def curves() -> str:
    """On Cora, with ε = 2, singletons and all training nodes unless an axis says otherwise. Three runs a point."""
    sweeps: dict[str, dict[float, Any]] = {
        "ε": {epsilon: lambda model, e=epsilon: runs("cora", private(model, e)) for epsilon in (0.5, 1, 2, 4, 8)},
        "Random splits": {n: lambda model, n=n: runs("cora", private(model, 2, n)) for n in (10, 100, 1000, 10_000)},
        "Share of the training nodes": {
            share: lambda model, s=share: runs("cora", private(model, 2), share=s) for share in (0.125, 0.25, 0.5, 1)
        },
    }
    tables = []
    with plot("privacy", len(sweeps)) as panels:
        for axes, (label, points) in zip(panels, sweeps.items(), strict=True):
            rows = [[model, *(mean(job(model)["accuracy"]) for job in points.values())] for model in MODELS]
            for model, *values in rows:
                axes.plot(list(points), values, marker="o", label=model)
            axes.set(xscale="log", xlabel=label, ylabel="Test accuracy on Cora", ylim=(0, 1))
            axes.set_xticks(list(points), [f"{point:g}" for point in points])
            axes.minorticks_off()
            axes.legend()
            tables.append(table([label, *(f"{point:g}" for point in points)], rows))
    return "\n\n".join(tables)


def social() -> str:
    rows = []
    for name in ("twitch", "facebook_pages"):
        cells = [runs(name, private("Linear", epsilon), 2) for epsilon in EPSILONS]
        plain = spread(runs(name, "--privacy null --model.lr 0.1", 1)["accuracy"])
        for score in SCORES:
            rows.append([name + SCORES[score], *(spread(cell[score]) for cell in cells), plain * (score == "accuracy")])
    return table(["Linear, singletons", *(f"ε = {epsilon}" for epsilon in EPSILONS), "Not private"], rows)


def _mlp(name: str) -> str:
    return spread(runs(name, f"{PLAIN} --model.arch mlp", 2)["accuracy"])


if __name__ == "__main__":
    run_parts({part.__name__: part for part in (defaults, accuracy, optimizers, curves, social)})
