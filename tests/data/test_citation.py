import hashlib
import os
import pickle
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import torch
from helpers import edge_set
from torch_geometric.io import read_planetoid_data

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.data import CitationDataModule, citation
from lightning_graphtrust.data.sources import Source, locate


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


@pytest.fixture
def server(tmp_path):
    (tmp_path / "served").mkdir()
    (tmp_path / "served/a").write_bytes(b"abc")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")) as httpd:
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


def test_a_download_is_checked_and_cached(server, monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with pytest.raises(GraphTrustError, match="checksum"):
        locate(Source("set", ("a",), server, "0" * 64))
    assert not (tmp_path / "cache").exists()
    source = Source("set", ("a",), server, hashlib.sha256(b"abc").hexdigest())
    assert (locate(source) / "a").read_bytes() == b"abc"
    (tmp_path / "served/a").unlink()
    assert locate(source) == tmp_path / "cache/lightning_graphtrust/set"
