"""The voting certificates from the command line."""

import csv
import json
from pathlib import Path

from collection import rings_and_stars, write_tu
from pyarrow import parquet


def certificates():
    return json.loads(Path("a/report.json").read_text())["certificates"]


def test_both_votes_are_added_to_a_finished_run(graphtrust):
    graphtrust("fit --data.num_nodes 200 --trainer.max_epochs 5 --run_dir a")
    graphtrust("certify --run_dir a --edge_hash.num_subgraphs 5 --edge_hash.baseline false --out hash.parquet")
    radii = parquet.read_table("hash.parquet")["radius_edge_flips"].to_pylist()
    assert certificates()["edge_hash"]["certified_ratio"]["1"] == sum(radius >= 1 for radius in radii) / len(radii)

    noise = ["--smoothing.feature_noise", "[0.02,0.6]", "--smoothing.samples", "200", "--smoothing.baseline", "false"]
    budget = {"edge_deletions": 1, "feature_deletions": 1}
    graphtrust(["certify", "--run_dir", "a", *noise, "--smoothing.seed", 0, "--smoothing.radius", json.dumps(budget)])
    first = certificates()
    graphtrust("certify --run_dir a")
    assert certificates() == first and first["smoothing"]["requested"]["budget"] == budget


def test_a_collection_is_certified_graph_by_graph(graphtrust):
    data = f"--data GraphCollectionDataModule --data.path {write_tu(Path('toy'), rings_and_stars())}"
    graphtrust(f"fit {data} --model GraphClassifier --trainer.max_epochs 2 --smoothing.samples 50 --run_dir a")
    graphtrust("certify --run_dir a --out graphs.csv")
    graphtrust("test --run_dir a")
    section, rows = certificates()["smoothing"], list(csv.DictReader(Path("graphs.csv").read_text().splitlines()))
    assert (section["level"], section["stale"], section["num_nodes"]) == ("graph", False, len(rows))
    graphtrust("predict --run_dir a --out all.csv")
    served = list(csv.DictReader(Path("all.csv").read_text().splitlines()))
    assert {row["id"] for row in rows} <= {row["id"] for row in served} and "radius_edge_deletions" in served[0]
