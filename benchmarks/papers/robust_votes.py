"""The distilled and poisoning certificates: ``python -m benchmarks.papers.robust_votes [PART ...]``."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from lightning.pytorch import seed_everything
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

from benchmarks.common import bare_trainer, run_parts, spread, table
from lightning_graphtrust import NodeClassifier
from lightning_graphtrust.callbacks import (
    DistilledCertificate,
    HashCertificate,
    PoisoningCertificate,
    ShardedUnlearning,
)
from lightning_graphtrust.data import CitationDataModule, SocialDataModule

SEEDS = range(3)
RADII = (0, 1, 3, 5, 10)


def inductive_cora_ml(seed: int) -> tuple[Data, Data]:
    """The training graph and the whole. A fifth of the test nodes is scored, and the rest stay as unlabelled nodes."""
    whole = CitationDataModule("Cora-ML", "per_class", largest_component=True, split_seed=seed).graph
    whole.test_mask &= torch.rand(whole.num_nodes, generator=torch.Generator().manual_seed(seed)) < 0.2
    return whole.subgraph(~(whole.test_mask | whole.val_mask)), whole


def inductive_facebook(seed: int, val_fraction: float = 0.2) -> tuple[Data, Data]:
    whole = SocialDataModule("Facebook-pages", split_seed=seed, val_fraction=val_fraction).graph
    return _sparse(whole.subgraph(whole.train_mask)), _sparse(whole)


def _sparse(data: Data) -> Data:
    return data.update({"x": data.x.to_sparse()})


def distilled(split: Callable[[int], tuple[Data, Data]], epochs: int, weight_decay: float) -> str:
    runs = []
    for seed in SEEDS:
        training, whole = split(seed)
        gated, hashed = DistilledCertificate(), HashCertificate(12, baseline=False)
        for certificate in (hashed, gated):
            seed_everything(seed, verbose=False)
            module, trainer = NodeClassifier(weight_decay=weight_decay), bare_trainer(certificate, max_epochs=epochs)
            trainer.fit(module, DataLoader([training]))
            [scores] = trainer.test(module, DataLoader([whole]), verbose=False)
        assert gated.result and hashed.result
        section = gated.result.to_dict()
        assert section["seen_in_training"] == 0
        curves = {
            f"Gated vote, {kind.replace('_', ' ')}": c["certified_accuracy"] for kind, c in section["curves"].items()
        }
        curves["12 edge hashes, edge flips"] = hashed.result.to_dict()["certified_accuracy"]
        curves["Student by itself"] = dict.fromkeys(map(str, RADII), section["baseline"]["accuracy"])
        curves["Teacher, a GCN"] = {"0": scores["test_accuracy"]}
        curves["Share that can be isolated"] = section["isolable"]
        runs.append(curves)
    return _means("Certified accuracy by radius", runs)


def cora_ml() -> str:
    return distilled(inductive_cora_ml, epochs=150, weight_decay=1e-3)


def facebook() -> str:
    return distilled(inductive_facebook, epochs=50, weight_decay=5e-4)


def poisoning() -> str:
    runs = []
    for seed in SEEDS:
        (training, whole), own = inductive_facebook(seed, val_fraction=0.0), PoisoningCertificate()
        with TemporaryDirectory() as folder:
            seed_everything(seed, verbose=False)
            shards = ShardedUnlearning(Path(folder, "store"), num_shards=20, seed=seed)
            bare_trainer(shards, own, max_epochs=50).fit(NodeClassifier(whole.num_features, 4), DataLoader([training]))
            curves = {"Own senders": own.certify(shards.ensemble, whole).to_dict()["certified_accuracy"]}
            curves["Own senders, under attack"] = own.attack(budgets=RADII).to_dict()["attack"]["accuracy"]
            clean = PoisoningCertificate(own_senders=False).certify(shards.ensemble, whole)
            curves["Whole graph, if it is clean"] = clean.to_dict()["certified_accuracy"]
        runs.append(curves)
    return _means("Accuracy by poisoned nodes", runs)


def _means(title: str, runs: list[dict[str, Any]]) -> str:
    """A cell is blank where a curve has ended."""

    def cell(name: str, radius: str) -> str:
        return spread([run[name][radius] for run in runs]) if radius in runs[0][name] else ""

    return table([title, *map(str, RADII)], [(name, *(cell(name, str(r)) for r in RADII)) for name in runs[0]])


if __name__ == "__main__":
    run_parts({part.__name__: part for part in (cora_ml, facebook, poisoning)})
