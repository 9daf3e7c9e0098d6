"""inspect, and predict on a graph that the model has never seen."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from collection import rings_and_stars, write_tu
from lightning.pytorch import LightningDataModule
from table_files import EDGES, IDS, NODES, write
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

from lightning_graphtrust.cli.inspection import describe, render
from lightning_graphtrust.data import SyntheticDataModule, TableDataModule
from lightning_graphtrust.models.exported import load_exported

FIT = (
    "fit --data TableDataModule --data.nodes nodes.csv --data.edges edges.csv --data.split_column part --run_dir run "
    "--trainer.max_epochs 3 --trainer.enable_progress_bar false"
)
NEW = "--run_dir run --nodes new.csv --edges new_edges.csv"


@pytest.fixture(autouse=True)
def files(isolated):
    """The new graph is the old one under other ids, with its rows and columns reversed and without labels."""
    nodes, edges = (pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False) for text in (NODES, EDGES))
    nodes.assign(part=["test", "train", "test", "train", "train", "train", "val", "train"]).to_csv(
        "nodes.csv", index=False
    )
    write("edges.csv", EDGES)
    nodes.assign(id="0" + nodes.id + "x").drop(columns="label").iloc[::-1, ::-1].to_csv("new.csv", sep=";", index=False)
    edges.assign(source="0" + edges.source + "x", target="0" + edges.target + "x").to_csv("new_edges.csv", index=False)


def rows(text):
    return {row.pop("id"): row for row in csv.DictReader(io.StringIO(text))}


def assert_same_predictions(new, old):
    assert list(new) == [f"0{name}x" for name in reversed(old)]
    for name, row in old.items():
        assert new[f"0{name}x"]["label"] == row["label"]
        assert float(new[f"0{name}x"]["p_stay"]) == pytest.approx(float(row["p_stay"]), abs=1e-5)


@pytest.mark.parametrize("flags", ["--data.scaling standard --data.weight_column weight", "--unlearning.num_shards 2"])
def test_a_renamed_graph_gets_the_same_predictions(graphtrust, flags):
    graphtrust(f"{FIT} {flags}")
    old = rows(graphtrust("predict --run_dir run").out)
    assert list(old) == IDS and len({row["p_stay"] for row in old.values()}) > 1
    for name in ("nodes.csv", "edges.csv"):
        Path(name).unlink()
    report = Path("run/report.json").read_bytes()
    assert_same_predictions(rows(graphtrust(f"predict {NEW}").out), old)
    same = "predict --run_dir run --data.nodes new.csv --data.edges=new_edges.csv"
    assert_same_predictions(rows(graphtrust(same).out), old)
    assert Path("run/report.json").read_bytes() == report


def test_an_export_and_its_schema_serve_new_tables(graphtrust):
    graphtrust(FIT)
    graphtrust("export --run_dir run --out model")
    graph = TableDataModule("new.csv", "new_edges.csv", schema="model").graph
    served = load_exported("model")(graph.x, graph.edge_index).softmax(1)[:, 1]
    printed = [float(row["p_stay"]) for row in rows(graphtrust(f"predict {NEW}").out).values()]
    assert served.tolist() == pytest.approx(printed, abs=1e-5)
    stored = Path("model/schema.json").read_text(encoding="utf-8")
    assert not any(private in stored for private in ("Paris", "zoë", "nodes.csv"))
    torch.load("run/model.ckpt", weights_only=True)  # No Data object and no table is pickled into it.


def test_a_run_keeps_its_encoding_when_its_own_file_changes(graphtrust):
    graphtrust(FIT)
    before = graphtrust("predict --run_dir run").out
    pd.read_csv("nodes.csv", dtype=str, keep_default_na=False).iloc[:, ::-1].to_csv("nodes.csv", index=False)
    assert graphtrust("predict --run_dir run").out == before


def test_ids_come_back_in_certificates_and_receipts(graphtrust):
    graphtrust(f"{FIT} --unlearning.num_shards 2 --smoothing.samples 20")
    graphtrust("certify --run_dir run --out certified.csv")
    assert list(rows(Path("certified.csv").read_text(encoding="utf-8"))) == ["007", "NA"]
    voted = rows(graphtrust(f"predict {NEW}").out)
    assert len(voted) == 8 and "abstains" in voted["0007x"]
    assert "abstains" not in rows(graphtrust(f"predict {NEW} --plain").out)["0007x"]
    receipt = graphtrust("forget --run_dir run --nodes 007 9007199254740993").out
    assert "007" in receipt and "9007199254740993" in receipt
    facts = json.loads(graphtrust("inspect --run_dir run --json").out)
    assert (facts["nodes"], facts["classes"]) == (6, {"churn": 2, "stay": 3})
    again = graphtrust("predict --run_dir run --nodes nodes.csv --edges edges.csv --plain")
    assert list(rows(again.out)) == [name for name in IDS if name not in ("007", "9007199254740993")]
    assert "2 node(s) have the ids of forgotten nodes" in again.err


def test_a_model_of_another_data_set_takes_plain_numbers(graphtrust):
    graphtrust("fit --data.num_nodes 40 --data.num_features 6 --trainer.max_epochs 2 --run_dir run")
    graph = SyntheticDataModule(num_nodes=40, num_features=6).graph
    pd.DataFrame(graph.x.numpy()).rename_axis("id").to_csv("new.csv")
    pd.DataFrame(graph.edge_index.T.numpy(), columns=["source", "target"]).to_csv("new_edges.csv", index=False)
    old, new = (rows(graphtrust(f"predict {flags}").out) for flags in ("--run_dir run", NEW))
    assert list(new.values()) == list(old.values())
    assert len(rows(graphtrust("predict --run_dir run --data.num_nodes 55").out)) == 55
    assert (
        "has 7 features, but the model was trained on 6"
        in graphtrust("predict --run_dir run --data.num_features 7", 1).err
    )
    assert "both --nodes and --edges" in graphtrust("predict --run_dir run --nodes new.csv", 1).err


def test_inspect_counts_what_was_read_dropped_and_merged(graphtrust):
    write("edges.csv", EDGES + "007,7,1\n7,007,1\nNA,NA,1\nNA,ghost,1\n")
    line = "inspect --nodes nodes.csv --edges edges.csv --data.split_column part --data.unlisted_nodes drop"
    facts = json.loads(graphtrust(f"{line} --json").out)
    assert [facts[key] for key in ("nodes", "edges", "features", "unlabelled", "isolated_nodes")] == [8, 12, 35, 1, 0]
    assert facts["classes"] == {"churn": 3, "stay": 4} and facts["splits"]["train"] == {"size": 5, "labelled": 4}
    text = " ".join(graphtrust(line).out.split())
    for expected in (
        "6 undirected edges",
        "city (hashed category, 32)",
        "edges to unlisted nodes dropped: 1",
        "self-loops dropped: 1",
        "duplicate edges merged: 1",
        "one-way edges mirrored: 5",
        "edge columns not used: 'weight'",
    ):
        assert expected in text
    assert not Path("runs").exists()


@pytest.mark.parametrize("copies", [1, 3])
def test_inspect_reads_a_datamodule_that_knows_nothing_of_us(copies):
    class Own(LightningDataModule):
        def train_dataloader(self):
            edges = torch.tensor([[0, 0, 1], [1, 1, 1]])
            return DataLoader([Data(torch.ones(4, 2), edges, y=torch.tensor([0, 2, 2, -1]))] * copies)

    facts = describe(Own())
    assert (facts["nodes"], facts["edges"], facts["classes"]) == (
        4 * copies,
        3 * copies,
        {"0": copies, "2": 2 * copies},
    )
    assert ("1 self loops, 1 duplicate edges" if copies == 1 else "Graphs      3") in render(facts)


@pytest.mark.parametrize("flags", ["", "--edge_hash.num_subgraphs 3"])
def test_new_graphs_for_a_graph_classifier(graphtrust, flags):
    write_tu(Path("old"), rings_and_stars(30))
    write_tu(Path("new"), rings_and_stars(5))
    graphtrust(
        "fit --model GraphClassifier --data GraphCollectionDataModule --data.path old --data.batch_size 2 "
        f"--trainer.max_epochs 1 --run_dir run {flags}"
    )
    old, new = (rows(graphtrust(f"predict --run_dir run {source}").out) for source in ("", "--graphs new"))
    assert list(new) == list("12345") and ("abstains" in new["1"]) == bool(flags)
    assert [row["label"] for row in new.values()] == [old[name]["label"] for name in new]
    assert json.loads(graphtrust("inspect --run_dir run --graphs new --json").out)["graphs"] == 5
    assert "Give it --graphs" in graphtrust(f"predict {NEW}", 1).err


def test_new_snapshots(graphtrust):
    write("nodes.csv", "id,time,size,label\na,1,1,x\nb,1,2,y\nc,2,3,x\nd,3,4,y\n")
    write("edges.csv", "source,target\na,b\nb,c\nc,d\n")
    write("new.csv", "size,id,time\n5,@p,1\n6,007,3\n")
    write("new_edges.csv", "source,target\n@p,007\n")
    data = (
        "--data EvolvingDataModule --data.nodes nodes.csv --data.edges edges.csv --data.val_from 2 --data.test_from 3"
    )
    assert json.loads(graphtrust(f"inspect {data} --json").out)["snapshots"] == [2, 3, 4]
    graphtrust(f"fit {data} --trainer.max_epochs 1 --run_dir run")
    graphtrust(f"predict {NEW} --out out.parquet")
    found = pd.read_parquet("out.parquet")
    assert list(zip(found.id, found.snapshot, strict=True)) == [("@p", 0), ("@p", 1), ("@p", 2), ("007", 2)]


def test_the_old_file_of_features_is_never_joined_to_new_nodes(graphtrust):
    np.save("x.npy", np.arange(16.0).reshape(8, 2))
    np.save("new_x.npy", np.load("x.npy")[::-1])
    graphtrust(f"{FIT} --data.features x.npy")
    assert "new nodes' file of features" in graphtrust(f"predict {NEW}", 1).err
    old, new = (
        rows(graphtrust(f"predict {flags}").out) for flags in ("--run_dir run", f"{NEW} --data.features new_x.npy")
    )
    assert_same_predictions(new, old)


def test_inspect_names_a_task_without_classes():
    class Own(LightningDataModule):
        def train_dataloader(self):
            return DataLoader([Data(torch.ones(3, 2), torch.tensor([[0], [1]]), y=torch.tensor([0.5, 2.0, torch.nan]))])

    facts = describe(Own())
    assert (facts["classes"], facts["unlabelled"]) == ({}, 1) and "node regression" in render(facts)
