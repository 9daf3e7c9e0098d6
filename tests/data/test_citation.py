import hashlib
import os
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from helpers import edge_set
from torch_geometric.io import read_planetoid_data

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.data import CitationDataModule, citation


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
    source = citation.SOURCES[name]
    assert hashlib.sha256(b"".join((folder / file).read_bytes() for file in source.files)).hexdigest() == source.sha256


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
    with pytest.raises(GraphTrustError, match=r"ind\.cora\.allx.*put them in .*planetoid.Cora.raw"):
        _ = CitationDataModule().graph
