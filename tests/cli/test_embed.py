import csv
import json
import shutil
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
from collection import rings_and_stars, write_tu

from lightning_graphtrust.embed import ADOGE, HomomorphismDensities
from lightning_graphtrust.models.exported import load_exported

EDGES = "graph,source,target\n=1+1,a,b\n=1+1,b,c\n007,a,b\n007,b,c\n007,c,a\n"
NODES = "graph,node\n" + "".join(f"{graph},{node}\n" for graph in ("=1+1", "007") for node in "abcd")


@pytest.fixture
def toy(tmp_path):
    Path("edges.csv").write_text(EDGES)
    Path("nodes.csv").write_text(NODES)
    return write_tu(tmp_path / "TOY", rings_and_stars())


def test_a_folder_and_its_archive_give_the_transformers_rows(graphtrust, toy):
    shutil.make_archive("toy", "zip", toy.parent, toy.name)
    assert "Embedding" in graphtrust("embed TOY --method adoge --bins 10 --out a.npz --plot a.png").err
    graphtrust("embed toy.zip --method adoge --like a.json --out b.npy --quiet")
    stored, expected = np.load("a.npz"), ADOGE(10).fit_transform(rings_and_stars())
    np.testing.assert_allclose(stored["embeddings"], expected, atol=1e-12)
    np.testing.assert_allclose(np.load("b.npy"), expected, atol=1e-12)
    assert stored["labels"][:2].tolist() == ["-1", "1"] and stored["feature_names"][0] == "dos.bin0"
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")


def test_an_edge_table_keeps_its_ids_as_text(graphtrust, toy):
    graphtrust("embed edges.csv --method hom --patterns P2 C3 --out out.csv")
    header, *rows = csv.reader(Path("out.csv").read_text().splitlines())
    assert header == ["graph", "hom0[P2]", "hom1[C3]", "num_nodes"]
    assert [row[0] for row in rows] == ["'=1+1", "007"]
    np.testing.assert_allclose(np.array([row[1:] for row in rows], float), [[4 / 9, 0, 3], [6 / 9, 6 / 27, 3]])


def test_a_carriage_return_in_an_id_splits_no_row(graphtrust):
    Path("edges.csv").write_bytes(b'graph,source,target\n"a\rb",1,2\n')
    graphtrust("embed edges.csv --method hom --patterns P2 --out out.csv")
    assert Path("out.csv").read_bytes().split(b"\n")[1] == b'"a\rb",0.5,2.0'


def test_a_private_release_writes_nothing_else_that_depends_on_an_edge(graphtrust, toy):
    line = "embed edges.csv --nodes nodes.csv --method hom --epsilon 1 --max-degree 3 --out"
    assert "can match" in graphtrust(f"{line} first.npy").out
    assert "spends ε again" in graphtrust(f"{line} first.npy", status=1).err
    Path("edges.csv").write_text("graph,source,target\n007,d,a\n007,d,a\n")
    graphtrust(f"{line} other/first.npy")
    assert Path("first.json").read_text() == Path("other/first.json").read_text()
    assert json.loads(Path("first.json").read_text())["privacy"]["epsilon"] == 1
    clean = HomomorphismDensities().transform(nx.empty_graph(4))
    rows = np.load("other/first.npy")
    assert (rows[0, :-1] != clean[0, :-1]).any() and rows[0, -1] == 4
    Path("edges.csv").write_text("graph,source,target\n")
    graphtrust(f"{line} empty/first.npy")
    assert Path("first.json").read_text() == Path("empty/first.json").read_text()


def test_exact_rows_never_pass_for_a_private_release(graphtrust, toy):
    line = "embed TOY --method hom --overwrite"
    assert "None: the rows are exact" in graphtrust(f"{line} --out a.npy").out
    assert "describes a.npy" in graphtrust(f"{line} --epsilon 1 --out a.csv", status=1).err
    graphtrust(f"{line} --patterns cycles --draws 3 --max_nodes 5 --seed 1 --epsilon 1 --mechanism tcdp --out b.csv")
    assert "describes b.csv" in graphtrust(f"{line} --out b.npy", status=1).err
    assert "Give --epsilon again" in graphtrust(f"{line} --like b.json --out c.npy", status=1).err
    graphtrust(f"{line} --like b.json --epsilon 2 --delta 1e-8 --out c.npy")
    first, second = (json.loads(Path(name).read_text()) for name in ("b.json", "c.json"))
    assert first["patterns"] == second["patterns"] and first["privacy"]["mechanism"] == "tcdp"
    assert (second["file"], second["privacy"]["epsilon"], second["privacy"]["delta"]) == ("c.npy", 2, 1e-8)


def test_an_edge_that_looks_like_a_header_hides_no_other_edge(graphtrust):
    Path("edges.csv").write_text("g,a,b\ng,b,c\ng,u,v\ng,a,u\n")
    Path("nodes.csv").write_text("graph,node\n" + "".join(f"g,{node}\n" for node in "abcuv"))
    line = "embed edges.csv --method hom --patterns P2 --graph_column 0 --overwrite --out out.npy"
    assert "could be a header or a record" in graphtrust(line, status=1).err
    for flag in ("--nodes nodes.csv", "--no-edges_header"):
        graphtrust(f"{line} {flag}")
        np.testing.assert_allclose(np.load("out.npy"), [[8 / 25, 5]])


def test_weights_labels_and_features_come_from_the_tables(graphtrust):
    Path("edges.csv").write_text("w\tb\tmol\ta\n0,5\t1\ty\t2\n2\t1\tx\t2\n3\t3\tx\t2\n3\t2\tx\t3\n")
    atoms = [("x", 1, "C", 1), ("y", 2, "O", 7), ("x", 2, "O", 4), ("y", 1, "C", 0), ("x", 3, "C", 2), ("y", 3, "C", 5)]
    rows = [("mol", "atom", "element", "mass"), *atoms]
    Path("nodes.csv").write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    graphs = {"x": nx.Graph([(1, 2, {"weight": 2}), (2, 3, {"weight": 3})]), "y": nx.Graph([(1, 2, {"weight": 0.5})])}
    for name, node, element, mass in atoms:
        graphs[name].add_node(node, element=element, x=mass)
    line = (
        "embed edges.csv --method adoge --nodes nodes.csv --graph_column mol --source_column a --target_column b "
        "--weight_column w --node_column atom --label_column element --feature_columns 3 --delimiter tab --decimal ,"
    )
    graphtrust(f"{line} --bins 6 --aggregates 2 --histogram hard --no-pairs --out a.npz")
    graphtrust(f"{line} --like a.json --out b.npy")
    expected = ADOGE(6, 2, histogram="hard", pairs=False, node_label="element").fit_transform(list(graphs.values()))
    for found in (np.load("a.npz")["embeddings"], np.load("b.npy")):
        np.testing.assert_allclose(found, expected, atol=1e-12)
    assert np.load("a.npz")["feature_names"][-1] == "ldos[mass].power-1"


def test_simplify_mends_what_is_otherwise_refused(graphtrust, tmp_path):
    write_tu(tmp_path / "ODD", rings_and_stars(1), A=[[1, 2], [1, 2], [3, 3]], edge_attributes=[[2], [2], [1]])
    Path("odd.csv").write_text("graph,source,target,w\ng,a,b,1\ng,b,a,3\ng,b,c,2\ng,c,c,1\n")
    edge = nx.disjoint_union(nx.path_graph(2), nx.empty_graph(2))
    for flags, expected in (
        ("ODD --method hom", HomomorphismDensities().transform(edge)),
        ("ODD --method adoge --edge_weights --probes 9 --signals degree", ADOGE().fit_transform(edge)),
        ("odd.csv --method hom", HomomorphismDensities().transform(nx.path_graph(3))),
        ("odd.csv --method adoge --weight_column w", ADOGE().fit_transform(nx.path_graph(3))),
    ):
        assert "--simplify" in graphtrust(f"embed {flags} --overwrite --out out.npy", status=1).err
        graphtrust(f"embed {flags} --simplify --overwrite --out out.npy")
        np.testing.assert_allclose(np.load("out.npy"), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("edges", "nodes", "message"),
    [
        ("g,a,b,-1", "g,a,1\ng,b,1", "row 2, column 'w': '-1' in graph g must be a finite weight"),
        ("g,a,b,1", "g,a,1\ng,b,", "row 3, column 'x': an empty cell in graph g must be a finite number"),
        ("g,a,b,1", "g,a,1\nh,b,1", "'b' is not a node of this row's graph"),
        ("h,a,b,1", "g,a,1\ng,b,1", "'h' is not a graph of the node table"),
        ("g,a,b,1", "g,a,1\ng,b,1\ng,a,1", "row 4, column 'node': 'a' is listed twice"),
        ("g,1,2,1", "g,1.0,1\ng,2.0,1", "Ids must match exactly, and there is a node '1.0'"),
        ("g,a,b,1", "", "holds no node"),
    ],
)
def test_a_faulty_row_is_named(graphtrust, edges, nodes, message):
    Path("edges.csv").write_text(f"graph,source,target,w\n{edges}\n")
    Path("nodes.csv").write_text(f"graph,node,x\n{nodes}\n")
    line = "embed edges.csv --nodes nodes.csv --method adoge --weight_column w --feature_columns x --out out.npy"
    assert message in graphtrust(line, status=1).err


def test_graph_ids_that_look_alike_are_pointed_out(graphtrust):
    Path("edges.csv").write_text("graph,source,target\nmol 1,a,b\nmol\xa01,b,c\n", encoding="utf-8")
    assert "look alike" in graphtrust("embed edges.csv --method hom --out out.npy", 1).err


def test_the_input_is_never_overwritten(graphtrust, toy):
    assert "is the input" in graphtrust("embed edges.csv --method hom --overwrite --out edges.csv", status=1).err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("TOY --method adoge --epsilon 1", "no private form"),
        ("TOY --method hom --max_degree 3", "needs --epsilon"),
        ("TOY --method hom --epsilon 1 --max_degree 3", "Graph 2 has a node with more than"),
        ("TOY --method hom --bins 10", "needs --method adoge"),
        ("edges.csv --method hom --epsilon 1", "--nodes"),
        ("TOY --method hom --patterns trees --treewidth 3", "needs --patterns treewidth"),
        ("TOY --method hom --like missing.json", "There is no file missing.json"),
        ("TOY --method adoge --nodes nodes.csv", "is for an edge table"),
        ("edges.csv --method hom --weight_column 2", "needs --method adoge"),
        ("edges.csv --method hom --node_column 1", "is for a table of nodes"),
        ("edges.csv --method hom --delimiter ;;", "one ASCII character"),
        ("missing --method hom", "There is no missing"),
    ],
)
def test_refusals_write_nothing(graphtrust, toy, flags, message):
    assert message in graphtrust(f"embed {flags} --out out.npy", status=1).err
    assert not list(Path().glob("out.*"))


@pytest.mark.parametrize("arch", ["adoge", "hom"])
def test_a_head_trains_is_certified_and_exports(graphtrust, toy, arch):
    data = "--data GraphCollectionDataModule --data.path TOY --trainer.max_epochs 15 --smoothing.samples 50"
    graphtrust(f"fit {data} --model GraphClassifier --model.arch {arch} --model.lr 0.03 --run_dir run")
    report = json.loads(Path("run/report.json").read_text())
    assert report["test"]["accuracy"] > 0.85 and report["certificates"]["smoothing"]
    graphtrust("export --run_dir run --out shared")
    ring, star = rings_and_stars(2)
    module = load_exported("shared")
    assert [int(module(torch.ones(g.num_nodes, 1), g.edge_index).argmax()) for g in (ring, star)] == [0, 1]
