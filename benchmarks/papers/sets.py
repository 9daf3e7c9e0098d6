"""The figures of docs/results/sets.md: ``python -m benchmarks.papers.sets [accuracy] [search]``."""

from itertools import product
from typing import Any

import yaml
from lightning.pytorch import Callback, LightningModule, Trainer, seed_everything

from benchmarks.common import DOCS, bare_trainer, fit, run_parts, table
from lightning_graphtrust import NodeClassifier, data

CONFIGS = DOCS.parent / "configs"
# Each config, the other sets that share it, and the score by which it is chosen.
SETS = {
    "cora": ((), "accuracy"),
    "citeseer": ((), "accuracy"),
    "cora_ml": ((), "accuracy"),
    "dblp": ((), "accuracy"),
    "coauthor_cs": ((), "accuracy"),
    "twitch": (("Twitch-PTBR",), "auroc"),
    "facebook_pages": ((), "accuracy"),
    "facebook100": (("Cornell5",), "accuracy"),
    "nba": ((), "accuracy"),
    "tolokers": ((), "auroc"),
    "pubmed_temporal": ((), "auroc"),
    "dblp_temporal": ((), "auroc"),
    "twitch_temporal": ((), "auroc"),
}
GRID = list(product(("gcn", "sage"), (5e-5, 5e-4, 5e-3)))
# An epoch on these takes up to a second.
COSTLY = {
    "coauthor_cs": [("gcn", 5e-5), ("gcn", 5e-4)],
    "facebook_pages": [("gcn", 5e-5), ("gcn", 5e-4)],
    "tolokers": [("gcn", 5e-5), ("sage", 5e-5)],
    "dblp": [("gcn", 5e-4), ("gcn", 5e-3), ("sage", 5e-4)],
    "pubmed_temporal": [("gcn", 5e-5), ("sage", 5e-5)],
    "dblp_temporal": [("gcn", 5e-5), ("sage", 5e-5)],
    "twitch": [("gcn", 5e-4), ("gcn", 5e-3), ("sage", 5e-3)],
    "twitch_temporal": [("gcn", 5e-4), ("gcn", 5e-3)],
}


class Curve(Callback):
    """A validation score by the number of epochs."""

    def __init__(self, score: str) -> None:
        self.score = f"val_{score}"
        self.values: dict[int, float] = {}

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.values[trainer.current_epoch + 1] = float(trainer.callback_metrics[self.score])


def read(config: str, **changes: Any) -> tuple[data.GraphDataModule, dict[str, Any]]:
    settings = yaml.safe_load((CONFIGS / f"{config}.yaml").read_bytes())
    kind = getattr(data, settings["data"]["class_path"].rpartition(".")[2])
    return kind(**settings["data"]["init_args"] | changes), settings["model"]


def search() -> str:
    """The network, weight decay and length with the best validation score. No test node is scored."""
    rows = []
    for config, (_, score) in SETS.items():
        datamodule, model = read(config)
        found = {}
        for arch, decay in COSTLY.get(config, GRID):
            seed_everything(0, verbose=False)
            curve, epochs = Curve(score), 50 if config in COSTLY else 100
            trainer = bare_trainer(curve, max_epochs=epochs, limit_val_batches=1, check_val_every_n_epoch=10)
            trainer.fit(NodeClassifier(**model | {"arch": arch, "weight_decay": decay}), datamodule)
            found |= {(arch, f"{decay:g}", length): value for length, value in curve.values.items()}
        best = max(found, key=found.__getitem__)
        rows.append((config, len(found), *best, score, found[best]))
    return table(("Config", "Candidates", "Network", "Weight decay", "Epochs", "Score", "Validation"), rows)


def majority(datamodule: data.GraphDataModule) -> float:
    """The test accuracy of always answering with the commonest training class."""
    graph = datamodule.graph
    train, test = (graph.y[mask & (graph.y >= 0)] for mask in (graph.train_mask, graph.test_mask))
    return float((test == train.bincount().argmax()).float().mean())


def accuracy() -> str:
    rows = []
    for config, (others, _) in SETS.items():
        for changes in ({}, *({"name": name} for name in others)):
            flags = "".join(f" --data.{key} {value}" for key, value in changes.items())
            report = fit(f"-c configs/{config}.yaml --seed_everything 0 --trainer.check_val_every_n_epoch 1000{flags}")
            scores = (report["test"][name] for name in ("accuracy", "macro_f1", "auroc"))
            rows.append((report["data"]["name"], config, *scores, majority(read(config, **changes)[0])))
    return table(("Set", "Config", "Accuracy", "Macro-F1", "AUROC", "Commonest class"), rows)


if __name__ == "__main__":
    run_parts({"accuracy": accuracy, "search": search})
