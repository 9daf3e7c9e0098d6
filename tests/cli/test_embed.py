import csv
import json
import shutil
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
from collection import rings_and_stars, write_tu
from helpers import make_trainer

from lightning_graphtrust import GraphClassifier, GraphTrustError
from lightning_graphtrust.callbacks import DifferentialPrivacy
from lightning_graphtrust.data import GraphCollectionDataModule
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


def test_a_private_release_writes_nothing_else_that_depends_on_an_edge(graphtrust, toy):
    line = "embed edges.csv --nodes nodes.csv --method hom --epsilon 1 --max-degree 3 --out"
    assert "can match" in graphtrust(f"{line} first.npy").out
    assert "spends ε again" in graphtrust(f"{line} first.npy", status=1).err
    Path("edges.csv").write_text("graph,source,target\n007,d,a\n007,d,a\n")
    graphtrust(f"{line} second.npy")
    assert Path("first.json").read_text() == Path("second.json").read_text()
    assert json.loads(Path("first.json").read_text())["privacy"]["epsilon"] == 1
    clean = HomomorphismDensities().transform(nx.empty_graph(4))
    assert (np.load("second.npy")[0, :-1] != clean[0, :-1]).all() and np.load("second.npy")[0, -1] == 4


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("TOY --method adoge --epsilon 1", "no private form"),
        ("TOY --method hom --max_degree 3", "needs --epsilon"),
        ("TOY --method hom --epsilon 1 --max_degree 3", "Graph 2 has a node with more than"),
        ("TOY --method hom --bins 10", "needs --method adoge"),
        ("edges.csv --method hom --epsilon 1", "--nodes"),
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


def test_a_head_sees_a_changed_graph_and_takes_no_statistics_under_privacy():
    data, module = GraphCollectionDataModule(rings_and_stars()), GraphClassifier(arch="hom")
    make_trainer(DifferentialPrivacy(8.0)).fit(module, data)
    assert not module.net.standardized and not module.net.mean.any()
    ring = data.graphs[0]
    module.net.remember([ring], standardize=False)
    assert not torch.equal(module.eval()(ring.x, ring.edge_index), module(ring.x, ring.edge_index[:, :0]))
    with pytest.raises(GraphTrustError, match="Standardising"):
        make_trainer(DifferentialPrivacy(8.0)).fit(GraphClassifier(arch="hom", standardize=True), data)
