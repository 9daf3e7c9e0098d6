"""Robust against plain training under the PageRank certificate, and the collective against the naive certificate."""

from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.common import fit, graphtrust, plot, run_parts, spread, table

PAGERANK = "-c configs/papers/pagerank_cora_ml.yaml --pagerank.baseline false"
ROBUST = "-c configs/papers/pagerank_robust.yaml"
QUIET = "--trainer.enable_progress_bar false"
SEEDS = range(3)
STRENGTHS = ("1", "3", "6", "10")


def compare(variants: dict[str, str], strengths: tuple[str, ...], seeds: range) -> str:
    rows = []
    for name, flags in variants.items():
        runs = [fit(f"{PAGERANK} {flags} --seed_everything {seed} --data.split_seed {seed}") for seed in seeds]
        found = [run["certificates"]["pagerank"] for run in runs]
        figures = [[run["test"]["accuracy"] for run in runs]]
        figures += [[each["certified_ratio"][strength] for each in found] for strength in strengths]
        figures += [[each["certified_accuracy"][strengths[-1]] for each in found]]
        rows.append([name, *map(spread, figures)])
    ratios = [f"Ratio, s = {strength}" for strength in strengths]
    return table(["Model", "Accuracy", *ratios, f"Certified accuracy, s = {strengths[-1]}"], rows)


def models() -> str:
    names = {"Feature propagation": "feature_propagation", "Label propagation": "label_propagation"}
    epochs = {"label_propagation": " --trainer.max_epochs 1"}
    return compare(
        {name: f"--model.arch {arch}{epochs.get(arch, '')}" for name, arch in names.items()}, STRENGTHS, SEEDS
    )


def losses(flags: str, strengths: tuple[str, ...] = STRENGTHS, seeds: range = SEEDS) -> str:
    names = {"plain": "null", "RCE": "rce", "CEM": "cem"}
    return compare(
        {f"π-PPNP, {name}": f"{flags} --pagerank.robust_loss {loss}" for name, loss in names.items()}, strengths, seeds
    )


def robust() -> str:
    return losses(ROBUST)


def few_labels() -> str:
    return losses("")


def additions() -> str:
    return losses(f"{ROBUST} --pagerank.threat add_remove --pagerank.strength 3", ("1", "2", "3"), range(1))


def attack() -> str:
    rows = []
    with TemporaryDirectory() as folder:
        run = Path(folder, "run")
        graphtrust(f"fit {PAGERANK} --pagerank.strength 1 {QUIET}", run)
        for threat in ("remove", "add_remove"):
            flags = f"--pagerank.threat {threat} --pagerank.strength 6 --pagerank.baseline true --attack 1 6"
            found = graphtrust(f"certify {flags} {QUIET}", run)["certificates"]["pagerank"]
            attacked, edge_free = found["attack"]["accuracy"], found["baseline"]["accuracy"]
            rows += [[threat, s, found["certified_accuracy"][s], attacked[s], edge_free] for s in attacked]
    return table(["Threat", "Strength", "Certified accuracy", "Accuracy under attack", "Student"], rows)


def area(budgets: list[int], ratios: list[float]) -> float:
    """Each budget between two listed ones counts with the larger one's ratio, so this is a lower bound."""
    return ratios[0] + sum(
        (high - low) * ratio for (low, high), ratio in zip(pairwise(budgets), ratios[1:], strict=True)
    )


def collective() -> str:
    report = fit("-c configs/papers/collective_cora_ml.yaml")
    found = report["certificates"]["smoothing"]["collective"]
    draw(found)
    budgets = found["budgets"]
    shown = [place for place, budget in enumerate(budgets) if budget in (0, 4, 8, 16, 32, 64, 128, 256, 512)]
    rows = [
        [name, *(found[key][place] for place in shown), f"{area(budgets, found[key]):.1f}"]
        for name, key in (("Naive", "naive_ratio"), ("Collective", "certified_ratio"))
    ]
    gain = area(budgets, found["certified_ratio"]) / area(budgets, found["naive_ratio"])
    accuracy = report["certificates"]["smoothing"]["certified_accuracy"]["0"]
    summary = f"The area grows {gain:.1f} times. The vote's accuracy is {accuracy:.3f}."
    return f"{table(['Feature deletions', *(str(budgets[place]) for place in shown), 'Area'], rows)}\n\n{summary}"


def draw(found: dict[str, Any]) -> None:
    with plot("collective") as axes:
        for name, key in (("Collective", "certified_ratio"), ("Naive", "naive_ratio")):
            axes.step(found["budgets"], found[key], label=name)
        axes.set_xscale("symlog", base=2, linthresh=1, linscale=0.5)
        axes.xaxis.set_major_formatter("{x:.0f}")
        axes.set(xlabel="Feature deletions in the whole graph", ylabel="Certified ratio", ylim=(0, 1), xlim=(0, None))
        axes.legend()


if __name__ == "__main__":
    run_parts({part.__name__: part for part in (robust, few_labels, models, additions, attack, collective)})
