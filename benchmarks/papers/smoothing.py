"""The voting certificates on Cora-ML and PROTEINS: ``python -m benchmarks.papers.smoothing [PART ...]``."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.common import fit, graphtrust, run_parts, table

CONFIG = "-c configs/papers/smoothing_{}.yaml"
ARCHITECTURES = ("gcn", "gat", "appnp", "sage")


def features() -> str:
    section = _certificate(CONFIG.format("features"))
    heat = section["heat_map"]["certified_ratio"]
    rows = [(f"{additions} additions", *heat[additions][:14:2]) for additions in range(len(heat))]
    joint = table(["Certified ratio", *(f"{deletions} deletions" for deletions in range(0, 14, 2))], rows)
    return f"{_curves([('GCN', section)], (0, 1, 3, 5, 10))}\n\n{joint}"


def edges() -> str:
    """One model and the same votes under each statistical test."""
    tests = {"Binary": "false false", "Multi-class": "true false", "Binary, simultaneous": "false true"}
    with TemporaryDirectory() as folder:
        run, sections = Path(folder, "run"), []
        for name, choice in tests.items():
            command = "certify" if sections else f"fit {CONFIG.format('edges')} --trainer.enable_progress_bar false"
            flags = "--smoothing.multi_class {} --smoothing.simultaneous {}".format(*choice.split())
            sections.append((name, graphtrust(f"{command} {flags}", run)["certificates"]["smoothing"]))
    return f"{_curves(sections, (0, 1, 3, 5, 7))}\n\nStudent: {sections[0][1]['baseline']['accuracy']:.3f}"


def architectures() -> str:
    flags = "--smoothing.samples 1000 --smoothing.baseline false --model.arch"
    return "\n\n".join(
        _curves([(arch, _certificate(f"{CONFIG.format(noise)} {flags} {arch}")) for arch in ARCHITECTURES], radii)
        for noise, radii in (("edges", (0, 1, 3, 5)), ("features", (0, 1, 5, 9)))
    )


def edge_hash() -> str:
    flags = f"{CONFIG.format('edge_hash')} --edge_hash.baseline false --edge_hash.num_subgraphs"
    return _curves([(f"{count} subgraphs", _certificate(f"{flags} {count}")) for count in (3, 7, 12)], (0, 1, 2, 3, 5))


def proteins() -> str:
    lines = {
        "Smoothing": CONFIG.format("proteins"),
        "7 subgraphs": "-c configs/proteins.yaml --edge_hash.num_subgraphs 7",
    }
    sections = [(name, _certificate(flags)) for name, flags in lines.items()]
    return f"{_curves(sections, (0, 1, 2, 3, 5))}\n\n{sections[0][1]['num_nodes']} test graphs"


def _certificate(flags: str) -> dict[str, Any]:
    report = fit(flags)
    [section] = report["certificates"].values()
    return dict(section, plain=report["test"]["accuracy"])


def _curves(sections: list[tuple[str, dict[str, Any]]], radii: Iterable[int]) -> str:
    def cells(section: dict[str, Any]) -> list[str]:
        curves = section["certified_accuracy"], section["certified_ratio"]
        return [" / ".join(f"{curve.get(str(radius), 0):.3f}" for curve in curves) for radius in radii]

    header = [f"Accuracy / ratio by {sections[0][1]['radius_unit'].replace('_', ' ')}", *map(str, radii)]
    rows = [(name, *cells(each), f"{each['mean_radius']:.2f}", each.get("plain", "")) for name, each in sections]
    return table([*header, "Mean radius", "Plain pass"], rows)


if __name__ == "__main__":
    run_parts({part.__name__: part for part in (features, edges, architectures, edge_hash, proteins)})
