"""Class sums and edge privacy, for docs/results/releases.md: ``python -m benchmarks.papers.releases [PART...]``."""

from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import torch

from benchmarks.common import fit, graphtrust, run_parts, spread, table
from lightning_graphtrust.data import SocialDataModule

RUNS = 5
_QUIET = "--trainer.enable_progress_bar false"


def class_sums() -> str:
    rows = []
    cases = (
        ("cora", "alike", (1, 2, 8)),
        ("cora", "none", (2,)),
        ("citeseer", "alike", (2,)),
        ("tolokers", "apart", (2,)),
        ("facebook_pages", "none", (5,)),
    )
    for name, neighbours, epsilons in cases:
        flags = f"-c configs/{name}.yaml -c callbacks/class_sums.yaml --model.neighbours {neighbours}"
        for epsilon in epsilons:
            tests = [fit(f"{flags} --privacy.epsilon {epsilon}")["test"] for _ in range(RUNS)]
            scores = (spread([test[metric] for test in tests]) for metric in ("accuracy", "auroc"))
            rows.append([name, neighbours, epsilon, *scores, tests[0]["accuracy_from_unprotected_labels_alone"]])
    return table(["Graph", "`neighbours`", "ε", "Accuracy", "AUROC", "Accuracy of the validation labels alone"], rows)


def deletions() -> str:
    """Ten requests for ten training nodes each, and then one for a test node."""
    data, stages = SocialDataModule("Facebook-pages"), []
    training, tested = (data.graph[mask].nonzero().view(-1) for mask in ("train_mask", "test_mask"))
    flags = "-c configs/facebook_pages.yaml -c callbacks/class_sums.yaml -c callbacks/unlearning.yaml"
    for seed in range(RUNS):
        chosen = training[torch.randperm(len(training), generator=torch.Generator().manual_seed(seed))[:100]]
        with TemporaryDirectory() as folder:
            run = Path(folder, "run")
            reports = [graphtrust(f"fit {flags} --model.neighbours alike --privacy.epsilon 5 {_QUIET}", run)]
            for requests in (chosen.split(10), [tested[seed : seed + 1]]):
                for rows in requests:
                    graphtrust(f"forget --nodes {' '.join(data.node_ids[row] for row in rows.tolist())}", run)
                reports.append(graphtrust("test", run))
        stages.append(reports)
    names = ("The fit", "100 training nodes, in ten requests", "Then one test node")
    rows = [
        [name, max(r["privacy"]["epsilon"] for r in reports), spread([r["test"]["accuracy"] for r in reports])]
        for name, reports in zip(names, zip(*stages, strict=True), strict=True)
    ]
    return table(["After", "ε", "Accuracy"], rows)


def edges() -> str:
    rows = []
    for name, epsilon in (("cora", 2), ("cora", 8), ("facebook_pages", 2)):
        flags = f"-c configs/{name}.yaml -c callbacks/edge_privacy.yaml --edge_privacy.epsilon {epsilon}"
        tests = [fit(flags)["test"] for _ in range(RUNS)]
        floor = mean(test["accuracy_without_edges"] for test in tests)
        rows.append([name, epsilon, spread([test["accuracy"] for test in tests]), floor])
    return table(["Graph", "ε", "Accuracy", "Without edges"], rows)


if __name__ == "__main__":
    run_parts({"class_sums": class_sums, "deletions": deletions, "edges": edges})
