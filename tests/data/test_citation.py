import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import edge_set
from named_files import write_pubmed
from torch_geometric.io import read_npz, read_planetoid_data

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.core import memory
from lightning_graphtrust.data import CitationDataModule


@pytest.mark.parametrize(("name", "training", "unlabelled"), [("Cora", 1208, 0), ("CiteSeer", 1827, 15)])
def test_planetoid_matches_pyg(real_data, name, training, unlabelled):
    folder = real_data / "planetoid" / name / "raw"
    ours, theirs = CitationDataModule(name.lower(), "public").graph, read_planetoid_data(str(folder), name)
    for key in ("x", "train_mask", "val_mask", "test_mask"):
        assert torch.equal(ours[key], theirs[key])
    assert edge_set(ours.edge_index) == edge_set(theirs.edge_index)
    assert ours.num_edges == theirs.num_edges
    assert torch.equal(ours.y.clamp(min=0), theirs.y)  # PyG invents class 0 for papers without a label.
    assert (ours.y < 0).sum() == unlabelled
    assert CitationDataModule(name).graph.train_mask.sum() == training


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("content", [pickle.dumps(Payload()), b"", b"<html>"])
def test_a_foreign_file_is_refused_and_not_run(real_data, content):
    shutil.copytree(real_data / "planetoid/Cora", "root/planetoid/Cora", copy_function=shutil.copyfile)
    Path("root/planetoid/Cora/raw/ind.cora.allx").write_bytes(content)
    with pytest.raises(GraphTrustError, match=r"ind\.cora\.allx is not a Planetoid file"):
        _ = CitationDataModule(root="root").graph
    assert not Path("ran").exists()


def test_offline_the_error_names_the_files_and_their_place(monkeypatch):
    monkeypatch.delenv("GRAPHTRUST_DATA", raising=False)
    with pytest.raises(GraphTrustError, match=r"ind\.cora\.allx.*put the files in .*planetoid.Cora.raw"):
        _ = CitationDataModule().graph


def test_pubmed_keeps_its_tf_idf_and_matches_pyg():
    x, y = write_pubmed("root")
    ours = CitationDataModule("PubMed", "public", root="root").graph
    theirs = read_planetoid_data("root/planetoid/PubMed/raw", "pubmed")
    assert np.array_equal(ours.x, x) and np.array_equal(ours.y, y)
    assert edge_set(ours.edge_index) == edge_set(theirs.edge_index)
    for key in ("train_mask", "val_mask", "test_mask"):
        assert torch.equal(ours[key], theirs[key])
    assert CitationDataModule("PubMed", root="root").graph.train_mask.sum() == 100


@pytest.mark.parametrize(("name", "blank"), [("Cora_ML", 0), ("DBLP", 64)])
def test_attributed_graphs_match_pyg(real_data, name, blank):
    data = CitationDataModule(name)
    theirs = read_npz(str(real_data / f"citation_full/{name.lower()}/raw/{name.lower()}.npz"))
    for key in ("x", "y", "edge_index"):
        assert torch.equal(data.graph[key], theirs[key])
    assert (data.graph.x.sum(1) == 0).sum() == blank
    assert data.graph_wide == []


def test_the_largest_component_is_that_of_the_certification_papers(real_data, golden):
    data, whole = CitationDataModule("Cora-ML", "per_class", largest_component=True), CitationDataModule("Cora-ML")
    assert data.class_names[:2] == ["Case-Based", "Theory"]
    graph, reference = data.graph, np.load(golden / "cert_pagerank_remove.npz")
    assert (graph.num_nodes, graph.num_edges) == (2810, 2 * 7981)
    assert np.array_equal(graph.y, reference["labels"]) and np.array_equal(graph.edge_index, reference["edge_index"])
    assert torch.equal(graph.x, whole.graph.x[graph.node_id])
    assert data.notes["nodes outside the largest component dropped"] == 185
    assert graph.y[graph.train_mask].bincount().tolist() == graph.y[graph.val_mask].bincount().tolist() == [20] * 7
    assert (graph.train_mask.int() + graph.val_mask + graph.test_mask == 1).all()
    other = CitationDataModule("Cora-ML", "per_class", largest_component=True, split_seed=1).graph
    assert (other.train_mask & graph.train_mask).sum() < 40


@pytest.mark.parametrize("guarantee", ["--privacy.epsilon 2", "--unlearning.num_shards 2"])
@pytest.mark.parametrize(("flag", "cause"), [("largest_component true", "largest"), ("split per_class", "per class")])
def test_privacy_and_shards_refuse_choices_over_the_whole_graph(real_data, graphtrust, guarantee, flag, cause):
    assert cause in graphtrust(f"fit -c configs/cora_ml.yaml --data.{flag} {guarantee} --run_dir run", status=1).err


def test_a_per_class_split_leaves_out_unlabelled_nodes_and_refuses_small_classes(real_data):
    graph = CitationDataModule("CiteSeer", "per_class").graph
    assert torch.equal(graph.train_mask | graph.val_mask | graph.test_mask, graph.y >= 0)
    with pytest.raises(GraphTrustError, match=r"smallest class has 180 nodes.*nodes_per_class"):
        _ = CitationDataModule("Cora", "per_class", nodes_per_class=91).graph


def rewrite_cora_ml(real_data, **changes):
    with np.load(real_data / "citation_full/cora_ml/raw/cora_ml.npz") as arrays:
        changed = {name: changes.get(name, lambda array: array)(array) for name, array in arrays.items()}
    Path("root/citation_full/cora_ml/raw").mkdir(parents=True)
    np.savez("root/citation_full/cora_ml/raw/cora_ml.npz", **changed)
    return CitationDataModule("Cora-ML", root="root")


def test_pickled_arrays_are_never_opened(real_data):
    data = rewrite_cora_ml(real_data, class_names=lambda _: np.array([Payload()], object))
    assert data.class_names == list("0123456")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "changes",
    [
        {"labels": lambda labels: labels[1:]},
        {"adj_indices": lambda indices: indices + 5},
        {"labels": lambda _: np.array([Payload()], object)},
    ],
)
def test_a_damaged_archive_is_named(real_data, changes):
    with pytest.raises(GraphTrustError, match=r"cora_ml\.npz is not an attributed graph.*fetch it again"):
        _ = rewrite_cora_ml(real_data, **changes).graph
    assert not Path("ran").exists()


def test_memory_is_checked_before_the_features_become_dense(real_data, monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 300e6)
    with pytest.raises(GraphTrustError, match=r"18,333 x 6,805 features would take 0\.5 GB"):
        _ = CitationDataModule("Coauthor CS").graph


@pytest.mark.parametrize(
    ("arguments", "message"), [(("Kora",), "one of Cora, .*Coauthor-CS"), (("DBLP", "public"), "no public split")]
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(GraphTrustError, match=message):
        CitationDataModule(*arguments)
