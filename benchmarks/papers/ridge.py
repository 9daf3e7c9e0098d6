"""The ridge model's accuracy, for docs/results/ridge.md."""

from collections.abc import Callable
from functools import partial
from statistics import mean

import torch
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from benchmarks.common import bare_trainer, run_parts, table
from lightning_graphtrust import NodeClassifier
from lightning_graphtrust.data import CitationDataModule, GraphDataModule, SocialDataModule, SyntheticDataModule


def structure_task(**settings: object) -> GraphDataModule:
    """Twenty communities, where a node's class is the sign of its neighbours' mean feature. Its own tells nothing."""
    edges = SyntheticDataModule(10_000, num_classes=20, average_degree=10, homophily=0.9).graph.edge_index
    x = torch.randn(10_000, 4, generator=torch.Generator().manual_seed(0))
    y = (scatter(x[edges[0], 0], edges[1], dim_size=len(x)) > 0).long()
    return GraphDataModule(Data(x, edges, y=y), **settings)


GRAPHS: dict[str, tuple[Callable[..., GraphDataModule], str]] = {
    "Cora": (partial(CitationDataModule, "Cora", "random"), "accuracy"),
    "CiteSeer": (partial(CitationDataModule, "CiteSeer", "random"), "accuracy"),
    "Facebook pages": (partial(SocialDataModule, "Facebook-pages", "random"), "accuracy"),
    "Cornell5": (partial(SocialDataModule, "Cornell5", "random", record_local=True), "accuracy"),
    "Tolokers": (partial(SocialDataModule, "Tolokers", "random"), "auroc"),
    "Generated structure task": (structure_task, "accuracy"),
}


def accuracy() -> str:
    rows = []
    for name, (make, metric) in GRAPHS.items():
        found, presets = [], set()
        for seed in range(3):
            data, module = make(inductive=True, val_fraction=0.0, split_seed=seed), NodeClassifier(arch="ridge")
            (trainer := bare_trainer(max_epochs=1)).fit(module, data)
            found.append(trainer.test(module, data, verbose=False)[0][f"test_{metric}"])
            presets.add(module.net.preset)
        rows.append([name, metric, mean(found), f"{min(found):.3f} to {max(found):.3f}", ", ".join(sorted(presets))])
    return table(["Graph", "Score", "Mean", "Range", "Preset"], rows)


if __name__ == "__main__":
    run_parts({"accuracy": accuracy})
