"""Each named set's config, for one epoch. benchmarks/papers/sets.py has the accuracies."""

import csv
import json
from pathlib import Path

import pytest
from named_files import write_elliptic, write_pubmed, write_reddit

from lightning_graphtrust.data.sources import cache_folder

BRIEFLY = "--trainer.max_epochs 1 --trainer.limit_val_batches 0 --model.hidden_channels 4 --run_dir run"


def report():
    return json.loads(Path("run/report.json").read_text(encoding="utf-8"))


def listing(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("config", "sizes"),
    [
        ("cora.yaml", (2708, 10_556, 1433, 7)),
        ("citeseer.yaml", (3327, 9104, 3703, 6)),
        ("cora_ml.yaml", (2995, 16_316, 2879, 7)),
        ("dblp.yaml", (17_716, 105_734, 1639, 4)),
        ("coauthor_cs.yaml", (18_333, 163_788, 6805, 15)),
        ("twitch.yaml", (7126, 2 * 35_324, 3170, 2)),
        ("twitch.yaml --data.name Twitch-PTBR", (1912, 2 * 31_299, 3170, 2)),
        ("facebook_pages.yaml", (22_470, 2 * (171_002 - 179), 4714, 4)),
        ("facebook100.yaml", (962, 37_624, 745, 2)),
        ("facebook100.yaml --data.name Cornell5", (18_660, 1_581_554, 4735, 2)),
        ("nba.yaml", (403, 2 * 10_621, 96, 2)),
        ("tolokers.yaml", (11_758, 1_038_000, 10, 2)),
        # The evolving sets' nodes and edges are counted per snapshot in tests/data.
        ("pubmed_temporal.yaml", (1, 3)),
        ("dblp_temporal.yaml", (1, 10)),
        ("twitch_temporal.yaml --data.name Twitch-PTBR", (3170, 2)),
    ],
)
def test_a_real_set_trains_and_nothing_is_written_beside_it(graphtrust, real_data, config, sizes):
    before = listing(real_data)
    graphtrust(f"fit -c configs/{config} {BRIEFLY}")
    data, graph = report()["data"], report()["graph"]
    assert (graph["nodes"], graph["edges"], data["num_features"], len(data["class_names"]))[-len(sizes) :] == sizes
    assert report()["test"]["loss"] > 0
    assert listing(real_data) == before and not cache_folder().exists()


@pytest.mark.parametrize(
    ("config", "write", "features"),
    [
        ("pubmed", write_pubmed, 500),
        ("reddit", write_reddit, 602),
        ("reddit_tenth", write_reddit, 602),
        ("elliptic", write_elliptic, 165),
    ],
)
def test_a_set_trains_on_files_of_its_format_and_names_them_when_absent(graphtrust, config, write, features):
    error = graphtrust(f"fit -c configs/{config}.yaml --data.root root {BRIEFLY}", status=1).err
    write("root")
    assert all(path.name in error for path in Path("root").rglob("*.*"))
    graphtrust(f"fit -c configs/{config}.yaml --data.root root {BRIEFLY}")
    assert report()["data"]["num_features"] == features and report()["test"]["loss"] > 0


def test_dated_tables_train_and_predict(graphtrust):
    people = [f"{node:03},2024-{node % 12 + 1:02}-15,{node % 5},{'ab'[node % 2]}\n" for node in range(48)]
    Path("n.csv").write_text("id,joined,size,label\n" + "".join(people))
    Path("e.csv").write_text("from,to\n" + "".join(f"{node:03},{node - 2:03}\n" for node in range(2, 48)))
    tables = "--data EvolvingDataModule --data.nodes n.csv --data.edges e.csv --data.time_column joined"
    graphtrust(f"fit {tables} --data.val_from 2024-07-01 --data.test_from 2024-10-01 {BRIEFLY}")
    graphtrust("predict --run_dir run --out out.csv")
    rows = list(csv.DictReader(Path("out.csv").read_text(encoding="utf-8").splitlines()))
    assert [row["snapshot"] for row in rows if row["id"] in ("000", "011")] == ["0", "1", "2", "2"]
