"""GUIDE's tables (arXiv 2304.03093) and the accuracy of the default shards, for docs/results/unlearning.md.

Usage: python -m benchmarks.papers.unlearning [PART ...]
"""

import time
from collections.abc import Callable
from functools import partial
from statistics import mean

import torch

from benchmarks.common import bare_trainer, duration, run_parts, seconds, table
from benchmarks.papers._unlearning_cells import Method, cell, config, datamodule, fitted
from benchmarks.papers._unlearning_tasks import tasks
from benchmarks.papers.ridge import structure_task
from lightning_graphtrust import NodeClassifier
from lightning_graphtrust.callbacks import ShardedUnlearning
from lightning_graphtrust.core.graph import from_data
from lightning_graphtrust.unlearning.partition import partition
from lightning_graphtrust.unlearning.shards import ShardPlan

METHODS: dict[str, Method] = {
    "Scratch": None,
    "Random": ("random", "none", "mean"),
    "BLPA": ("blpa", "none", "mean"),
    "BEKM": ("bekm", "none", "mean"),
    "Fast": ("gpfb_fast", "mixup", "similarity"),
    "SR": ("gpfb_sr", "mixup", "similarity"),
    "Hash": ("hash", "self_loop", "prior"),
}
ARCHITECTURES = ("sage", "gin", "gat", "gatv2", "supergat", "appnp")
OTHER_GRAPHS = {
    "dblp": "accuracy",
    "twitch": "auroc",
    "tolokers": "auroc",
    "evolving": "accuracy",
    "coauthor_cs": "accuracy",
}
REPAIRS = ("none", "zero", "mirror", "mixup", "self_loop")


def defaults() -> str:
    rows = []
    for name in ("cora", "citeseer"):
        for arch, method in (("gcn", "Scratch"), ("gcn", "Hash"), ("sage", "Hash")):
            found = [cell(name, arch, METHODS[method], seed, epochs=100)["own"]["accuracy"] for seed in range(3)]
            rows.append([name, arch, method, mean(found), f"{min(found):.3f} to {max(found):.3f}"])
    return table(["Graph", "Model", "Method", "Accuracy", "Range"], rows)


def architectures(name: str) -> str:
    """The normalised score is 0 for random shards and 100 for scratch, from the means over the architectures."""
    cells = [[cell(name, arch, method) for method in METHODS.values()] for arch in ARCHITECTURES]
    own = [[each["own"]["accuracy"] for each in row] for row in cells]
    means = [mean(column) for column in zip(*own, strict=True)]
    corrected = [
        mean(each.get("prior", each["own"])["accuracy"] for each in column) for column in zip(*cells, strict=True)
    ]
    scratch, random = means[:2]
    rows = [[arch, *row] for arch, row in zip(ARCHITECTURES, own, strict=True)]
    rows += [["Mean", *means], ["Normalised", *(round(100 * (each - random) / (scratch - random)) for each in means)]]
    return table(["Model", *METHODS], [*rows, ["Mean, prior-corrected", *corrected]])


def repairs() -> str:
    rows = []
    for repair in REPAIRS:
        found = cell("cora", "sage", ("gpfb_sr", repair, "similarity"))
        rows.append([repair, *(found[kind]["accuracy"] for kind in ("mean", "own", "prior"))])
    return table(["Repair", "Mean", "Similarity", "Prior"], rows)


def graphs() -> str:
    rows = []
    for name, score in OTHER_GRAPHS.items():
        cells = [cell(name, "sage", method) for method in METHODS.values()]
        rows.append([name, score, *(each["own"][score] for each in cells)])
        rows.append(["", "prior-corrected", "", *(each["prior"][score] for each in cells[1:])])
        rows.append(["", "edges kept", "", *(each["edges_kept"] for each in cells[1:])])
    return table(["Graph", "Score", *METHODS], rows)


def structure() -> str:
    data, rows = structure_task(inductive=True, val_fraction=0.0), []
    choices = [(20, "hash", "self_loop"), (20, "hash", "none"), (5, "hash", "self_loop"), (20, "gpfb_sr", "self_loop")]
    for choice in (None, *choices, (20, "gpfb_sr", "none"), (20, "gpfb_sr", "mixup")):
        torch.manual_seed(0)
        module, sharded = NodeClassifier(arch="sage"), [ShardedUnlearning(None, *choice)] if choice else []
        trainer = bare_trainer(*sharded, max_epochs=50)
        trainer.fit(module, data)
        [scores] = trainer.test(sharded[0].ensemble if sharded else module, data, verbose=False)
        kept = sharded[0].result.edges_kept if sharded else 1.0
        rows.append([*(choice or ("None", "", "")), kept, scores["test_accuracy"]])
    return table(["Shards", "Partition", "Repair", "Edges kept", "Accuracy"], rows)


def partitions() -> str:
    """BEKM's time includes training the model whose outputs it clusters."""
    data, epochs, rows = datamodule("cora"), config("cora")["trainer"]["max_epochs"], []
    graph, learner = from_data(data.graph), fitted("cora", "sage", METHODS["Hash"], 0, 1)[1]._served.model.learner
    learner.recipe["trainer"]["max_epochs"] = epochs
    for label, method in METHODS.items():
        if method:
            plan, found = ShardPlan(20, *method, seed=0), cell("cora", "sage", method)
            job = partial(partition, graph, plan, learner.task, learner.embed)
            spent = seconds(job if plan.data_driven else partial(plan.assign, graph.ids))
            rows.append([label, duration(spent), found["balance"], found["fairness"], found["edges_kept"]])
    return table(["Partition", "Time", "Balance", "Fairness", "Edges kept"], rows)


def requests() -> str:
    """Each batch is one request for new random training nodes."""
    epochs, rows = config("cora")["trainer"]["max_epochs"], []
    scratch = seconds(lambda: fitted("cora", "sage", None, 0, epochs), repeats=1)
    for label in ("Hash", "SR"):
        sharded = fitted("cora", "sage", METHODS[label], 0, epochs)[1]
        ids = sorted(sharded.assignment)
        order = iter(torch.randperm(len(ids), generator=torch.Generator().manual_seed(0)).tolist())
        for size in (1, 5, 20, 100):
            start = time.process_time()
            receipt = sharded.forget([ids[next(order)] for _ in range(size)])
            spent = time.process_time() - start
            rows.append([label, size, len(receipt.shards_retrained), duration(spent), f"{spent / scratch:.2f}"])
    return table(["Method", "Nodes", "Shards retrained", "Time", "Relative to scratch"], rows)


PARTS: dict[str, Callable[[], str]] = {
    "defaults": defaults,
    "cora": partial(architectures, "cora"),
    "citeseer": partial(architectures, "citeseer"),
    "repairs": repairs,
    "graphs": graphs,
    "structure": structure,
    "partitions": partitions,
    "requests": requests,
    "tasks": tasks,
}

if __name__ == "__main__":
    run_parts(PARTS)
