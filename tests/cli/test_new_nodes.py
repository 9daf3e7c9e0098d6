"""New nodes alone, joined to the graph that a run knows."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from plain import make_graph

from lightning_graphtrust import NodeClassifier
from lightning_graphtrust.callbacks import ShardedUnlearning
from lightning_graphtrust.data import TableDataModule

FIT = (
    "fit --data TableDataModule --data.nodes old.csv --data.edges old_edges.csv --model.arch gcn --trainer.max_epochs 5"
)
NEW, WHOLE = "--nodes new.csv --edges new_edges.csv", "--nodes all.csv --edges all_edges.csv"
NEW_IDS = [f"u{number}" for number in range(50, 60)]


@pytest.fixture(autouse=True)
def tables():
    random = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": [f"u{n}" for n in range(60)], "label": ["a", "b"] * 30})
    nodes = nodes.assign(f=random.normal(np.arange(60) % 2), g=random.normal(size=60))
    ends = random.integers(60, size=(150, 2))
    edges, is_new = pd.DataFrame(np.char.add("u", ends.astype(str)), columns=["source", "target"]), ends.max(1) >= 50
    parts = {"all": (nodes, edges), "old": (nodes[:50], edges[~is_new]), "new": (nodes[50:], edges[is_new])}
    for name, (own, links) in parts.items():
        own.to_csv(f"{name}.csv", index=False)
        links.to_csv(f"{name}_edges.csv", index=False)


def predicted(graphtrust, flags):
    return pd.read_csv(io.StringIO(graphtrust(f"predict --run_dir a {flags}").out), index_col="id")


@pytest.mark.parametrize(
    "flags", ["", "--privacy.noise_multiplier 5", "--unlearning.num_shards 2 --edge_hash.num_subgraphs 2"]
)
def test_they_get_the_predictions_and_the_score_of_the_whole_graph(graphtrust, flags):
    graphtrust(f"{FIT} {flags} --run_dir a")
    if "unlearning" in flags:
        graphtrust("forget --run_dir a --nodes u1 u2 u3")
    before, whole = Path("a/report.json").read_bytes(), predicted(graphtrust, WHOLE)
    for reading in ("", "--data.unlisted_nodes add", "--data.unlisted_nodes drop"):
        pd.testing.assert_frame_equal(predicted(graphtrust, f"{NEW} {reading}"), whole.loc[NEW_IDS], atol=1e-5)
    plain = predicted(graphtrust, f"{WHOLE} --plain").loc[NEW_IDS]
    assert f"accuracy {(plain.label == ['a', 'b'] * 5).mean():.3f}" in graphtrust(f"test --run_dir a {NEW}").out
    assert Path("a/report.json").read_bytes() == before
    if "privacy" in flags:  # Only the nodes that really trained are withheld.
        assert len(whole) == 60 - json.loads(before)["graph"]["train_nodes"]


def test_an_id_that_nobody_has_is_refused_and_never_becomes_a_blank_node(graphtrust):
    graphtrust(f"{FIT} --run_dir a")
    expected = predicted(graphtrust, NEW)
    with Path("new_edges.csv").open("a") as file:
        file.write("u50,stranger\n")
    for reading in ("", "--data.unlisted_nodes add"):
        error = graphtrust(f"predict --run_dir a {NEW} {reading}", status=1).err
        assert "stranger" in error
    pd.testing.assert_frame_equal(predicted(graphtrust, f"{NEW} --data.unlisted_nodes drop"), expected)


def test_a_run_that_was_not_fitted_on_tables_takes_new_nodes_too(graphtrust):
    graphtrust("fit --data.num_nodes 40 --data.num_features 6 --trainer.max_epochs 3 --run_dir a")
    Path("new.csv").write_text("id,a,b,c,d,e,f\nx,1,0,0,1,0,0\ny,1,0,0,1,0,0\n")
    Path("new_edges.csv").write_text("source,target\nx,3\ny,20\ny,21\n")
    rows = predicted(graphtrust, NEW)
    assert list(rows.index) == ["x", "y"] and not rows.loc["x"].equals(rows.loc["y"])


@pytest.mark.parametrize(
    ("privacy", "flags"),
    [
        ("", "--nodes bare.csv --edges new_edges.csv --data.labels labels.csv --data.missing_features zero"),
        ("--privacy.noise_multiplier 5 --privacy.max_epsilon 20", "--data.nodes all.csv --data.edges all_edges.csv"),
    ],
)
def test_an_update_with_data_flags_splits_the_nodes_as_a_fit_does(graphtrust, privacy, flags):
    new = pd.read_csv("new.csv", dtype=str)
    new.drop(columns="label").to_csv("bare.csv", index=False)
    new[["id", "label"]].to_csv("labels.csv", index=False)
    graphtrust(f"{FIT} {privacy} --unlearning.num_shards 2 --run_dir a")
    assert "corrected" not in graphtrust(f"update --run_dir a {flags}").out.partition("Receipt")[0]
    stored, whole = (
        ShardedUnlearning.open("a/store", NodeClassifier()).graph,
        TableDataModule("all.csv", "all_edges.csv"),
    )
    order = [whole.node_ids.index(node) for node in stored.node_id]
    for name in ("x", "y", "train_mask", "val_mask", "test_mask"):
        assert torch.equal(stored[name], whole.graph[name][order]), name
    assert stored.edge_index.shape == whole.graph.edge_index.shape


@pytest.mark.parametrize("has_split", [True, False])
def test_rows_that_have_moved_are_not_taken_for_the_old_ones(graphtrust, has_split):
    def write(name, data):
        nodes = pd.DataFrame(data.x.numpy()).add_prefix("x").assign(label=data.y.numpy())
        nodes = nodes.assign(split=np.where(data.train_mask, "train", "test")) if has_split else nodes
        nodes.to_csv(f"{name}.csv", index=False)
        pd.DataFrame(data.edge_index.T.numpy(), columns=["source", "target"]).to_csv(f"{name}_edges.csv", index=False)
        return f"--nodes {name}.csv --edges {name}_edges.csv"

    data = make_graph()
    write("old", data.subgraph(torch.arange(50)))
    split = "--data.split_column split" * has_split
    graphtrust(f"{FIT} --data.number_rows_from 0 {split} --privacy.epsilon 2 --run_dir a")
    held_out, longer = (set(predicted(graphtrust, flags).index) for flags in ("", write("longer", data)))
    assert longer == held_out | set(range(50, 60))
    moved = write("moved", data.subgraph(torch.arange(60).flip(0)))
    assert "nothing shows which nodes trained" in graphtrust(f"predict --run_dir a {moved}", status=1).err
    assert len(predicted(graphtrust, f"{moved} --include_uncovered")) == 60
    graphtrust(f"inspect --run_dir a {moved}")
    data.train_mask[:], data.edge_index = False, data.edge_index[:, 9:]
    assert set(predicted(graphtrust, write("relabelled", data)).index) == longer
