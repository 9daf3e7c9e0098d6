"""Requests from files and flags."""

import json
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from named_files import write_encoder, write_pokec

from lightning_graphtrust import GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import ShardedUnlearning
from lightning_graphtrust.data import TableDataModule
from lightning_graphtrust.data.requests import read_requests
from lightning_graphtrust.data.sources import cache_folder
from lightning_graphtrust.models import load_exported

MIXED = {"nodes": ["007"], "edges": [("3", "NA")], "features": ["5"]}


def read(text, encoding="utf-8"):
    Path("requests.csv").write_bytes(text.encode(encoding))
    return read_requests("requests.csv")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("kind,id,other\nnode,007,\nedge,3,NA\nfeature,5,\n", "utf-8"),
        ("Requests of May\r\n\r\nTicket;ID;Kind;Other\r\nA;007;Node;\r\nB;3;EDGE;NA\r\nC;5;features;\r\n", "utf-16"),
        ("sep=;\nkind;id;other\nnode;007;\nedge;3;NA\nfeature;5;\n", "utf-8"),
        ("node\t007\t\nedge\t3\tNA\nfeature\t5\t\n", "utf-8-sig"),
    ],
)
def test_tables(text, encoding):
    assert read(text, encoding) == MIXED


@pytest.mark.parametrize("header", ["", "id\n", "node_id\n"])
def test_a_list_of_nodes(header):
    assert read(f"{header}Ada Lovelace\nAlan Turing\n\n17 b\n")["nodes"] == ["Ada Lovelace", "Alan Turing", "17 b"]
    assert read(f"{header}17")["nodes"] == ["17"]


def test_a_list_with_trailing_delimiters():
    assert read("17,\n42,\n")["nodes"] == ["17", "42"]


def test_a_dataframe_whose_gaps_made_floats_of_the_ids():
    table = pd.DataFrame({"kind": ["node", "edge"], "id": [1, 2], "other": [None, 3]})
    assert read_requests(table) == {"nodes": ["1"], "edges": [("2", "3")], "features": []}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("type,id\nfeature,5\n", "Give it one column of node ids"),
        ("3,7\n4,8\n", "Give it one column of node ids"),
        (pd.Series([17, 42]).to_csv(index=False), "starts with 0"),
        (",feature\n0,17\n1,42\n", "would be skipped"),
        ("kind,id\nnode,1\nlink,2\n", "row 3, column 'kind': 'link' is not node, edge or feature"),
        ("kind,id,other\nnode,1,2\n", "only an edge has"),
        ("kind,id,other\nnode,1,\nedge,1,\n", "row 3, column 'other': an empty cell is not an id"),
        ("kind,id\nedge,1\n", "no column 'other'"),
        ("kind,id\n", "holds no request"),
        ("Requests of May\n\nid\n17\n42\n", "its header below 'Requests of May'"),
        ("id,kind,node_id\n1,node,17\n2,node,42\n", "both id and node_id"),
        ("id\n20\n21\nkind,id,other\nnode,30,\nnode,31,\n", "would be skipped"),
        ("ticket,kind,id,note\n#1,node,11,a\n#2,node,12,b, urgent\n#3,node,13,\n", "would be skipped"),
        ("kind,id\nnode,11\n% node,12,\n", "would be skipped"),
        ("# node 12\nkind,id\nnode,11\n", "would be skipped"),
        ("id,\n17,18\n19,\n", "column without a name"),
        ("edge,1,2,3,4\nnode,5,,,\n", "column without a name"),
        ("node five\nkind,id\nnode,6\n", "would be skipped"),
        ("forget 5\nkind,id\nnode,6\n", "would be skipped"),
        ("alice\nnode,17\nnode,18\n", "would be skipped"),
        ("alice\nbob,\ncarol,\n", "would be skipped"),
    ],
)
def test_a_doubtful_table_deletes_nothing(text, message):
    with pytest.raises(GraphTrustError, match=message):
        read(text)


def test_guide_from_the_command_line_leaves_no_byte_of_a_node(graphtrust, tmp_path):
    def found(needle):
        folders = (Path("run"), tmp_path / "cache")
        return any(needle in path.read_bytes() for each in folders for path in each.rglob("*") if path.is_file())

    ids = ["planted-4711", *(f"n{row}" for row in range(1, 40))]
    nodes = pd.DataFrame({"id": ids, "a": [0.7123457, *torch.rand(39).tolist()], "label": list("xy") * 20})
    nodes.assign(split=["train"] * 30 + ["test"] * 10).to_csv("n.csv", index=False)
    pd.DataFrame({"source": ids, "target": ids[2:] + ids[:2]}).to_csv("e.csv", index=False)
    data = "--data TableDataModule --data.nodes n.csv --data.edges e.csv --data.split_column split"
    graphtrust(f"fit {data} -c callbacks/guide.yaml --unlearning.num_shards 2 --trainer.max_epochs 2 --run_dir run")
    graphtrust("certify --run_dir run --smoothing.samples 20")
    value = TableDataModule("n.csv", "e.csv", split_column="split").graph.x[0, 0]
    needles = (b"planted-4711", struct.pack("<f", value))
    assert all(map(found, needles))

    Path("requests.csv").write_text("kind,id,other\nnode,planted-4711,\nedge,n5,n7\n")
    forget = "forget --run_dir run --requests requests.csv --features n9"
    planned = graphtrust(f"{forget} --dry_run").out.partition(" shards ")[2].partition(".")[0]
    assert planned and all(map(found, needles))
    receipt = graphtrust(forget).out
    assert "conditional. Given" in receipt and planned in receipt.partition("retrained: ")[2].partition(";")[0]
    assert not any(map(found, needles))
    graphtrust("repartition --run_dir run --partition hash")
    report = json.loads(Path("run/report.json").read_bytes())
    assert [(each["kind"], len(each["subjects"])) for each in report["unlearning"]["receipts"]] == [
        ("mixed", 3),
        ("repartition", 0),
    ]
    assert report["graph"]["nodes"] == 39 and not any(map(found, needles))
    graphtrust("export --run_dir run --out model")
    assert load_exported("model").histograms.shape == (2, 1, 6, 8)
    assert "Unknown option --node" in graphtrust("forget --run_dir run --nodes n1 --node n2", status=1).err


def test_a_request_deletes_the_cache_of_encoded_profiles(graphtrust):
    pytest.importorskip("transformers")
    write_pokec("root")
    data = f"--data SocialDataModule --data.name Pokec --data.root root --data.encoder {write_encoder('encoder')}"
    options = "--data.record_local true --data.cache_features true --unlearning.num_shards 2 --trainer.max_epochs 1"
    graphtrust(f"fit {data} {options} --run_dir run")
    cached = cache_folder() / "pokec/features.safetensors"
    assert cached.exists()
    graphtrust("forget --run_dir run --nodes 3")
    (receipt,) = json.loads(Path("run/report.json").read_bytes())["unlearning"]["receipts"]
    assert not cached.exists() and "cache/pokec/features.safetensors" in receipt["files_purged"]


def test_audit_reports_the_membership_score_until_the_next_request(graphtrust):
    def audit():
        return json.loads(Path("run/report.json").read_bytes())["audit"]["unlearning"]

    graphtrust("fit --data.num_nodes 100 --unlearning.num_shards 2 --trainer.max_epochs 2 --run_dir run")
    manifest = Path("run/store/manifest.json").read_bytes()
    assert "AUC" in graphtrust("audit --run_dir run --forgotten 5").out
    assert audit()["forgotten"] == 5 and "above chance" in audit()["statement"]
    assert Path("run/store/manifest.json").read_bytes() == manifest

    opened = ShardedUnlearning.open("run/store", NodeClassifier())
    graph, members = opened.graph, sorted(opened.assignment)
    chosen = [members[number] for number in np.random.default_rng(0).permutation(len(members))[:5]]
    before = opened.ensemble(graph.x, graph.edge_index).exp()
    graphtrust(f"forget --run_dir run --nodes {' '.join(chosen)}")
    change = (before - opened.ensemble(graph.x, graph.edge_index).exp()).norm(dim=1)
    above = change[list(map(int, chosen)), None] > change[graph.test_mask]
    assert audit()["stale"] and audit()["auc"] == pytest.approx(float(above.float().mean()))
