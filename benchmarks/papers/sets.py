"""The accuracy of each data set's config, for docs/results/sets.md: ``python -m benchmarks.papers.sets``."""

from benchmarks.common import fit, run_parts, table
from lightning_graphtrust.cli.parser import GraphTrustCLI

CONFIGS = (
    *("cora", "citeseer", "cora_ml", "dblp", "coauthor_cs", "twitch", "facebook_pages", "facebook100", "nba"),
    *("tolokers", "pubmed_temporal", "dblp_temporal", "twitch_temporal"),
)
OTHER_SETS = {"twitch": "Twitch-PTBR", "facebook100": "Cornell5"}


def majority(flags: str) -> float:
    """The test accuracy of always answering with the commonest training class."""
    graph = GraphTrustCLI(flags.split()).datamodule.graph
    train, test = (graph.y[mask & (graph.y >= 0)] for mask in (graph.train_mask, graph.test_mask))
    return float((test == train.bincount().argmax()).float().mean())


def accuracy() -> str:
    rows = []
    for config in CONFIGS:
        for name in ("", *[f" --data.name {OTHER_SETS.get(config)}"] * (config in OTHER_SETS)):
            flags = f"-c configs/{config}.yaml --trainer.check_val_every_n_epoch 1000{name}"
            report = fit(flags)
            scores = (report["test"][score] for score in ("accuracy", "macro_f1", "auroc"))
            rows.append((report["data"]["name"], f"`{config}`", *scores, majority(flags)))
    return table(("Set", "Config", "Accuracy", "Macro-F1", "AUROC", "Commonest class"), rows)


if __name__ == "__main__":
    run_parts({"accuracy": accuracy})
