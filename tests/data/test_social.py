import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import edge_set
from named_files import write_reddit
from scipy.io import loadmat, savemat
from torch_geometric.datasets import HeterophilousGraphDataset, LINKXDataset, Reddit

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.core import memory
from lightning_graphtrust.data import SocialDataModule
from lightning_graphtrust.data.splits import MASKS


def copied(real_data, name):
    """A copy that may be written to."""
    folder = Path(shutil.copytree(real_data / name, Path("root", name)))
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755)
    return folder


def rows(path, **options):
    return list(csv.reader(path.read_text(encoding="utf-8").splitlines(), **options))


def pairs(data):
    ids = data.node_ids
    return {(ids[a], ids[b]) for a, b in data.graph.edge_index.T.tolist()}


def mirrored(listed):
    return {pair for a, b in listed for pair in ((a, b), (b, a)) if a != b}


def test_twitch_matches_a_plain_reading_of_its_files(real_data):
    data, folder = SocialDataModule("twitch_ptbr"), real_data / "twitch/PTBR"
    mature = {row[5]: row[2] == "True" for row in rows(folder / "musae_PTBR_target.csv")[1:]}
    words = json.loads((folder / "musae_PTBR_features.json").read_text())
    assert data.graph.x.shape == (1912, 3170) and data.graph.x.max() == 1
    assert data.graph.y.tolist() == [mature[node] for node in data.node_ids]
    assert [row.nonzero().view(-1).tolist() for row in data.graph.x] == [sorted(set(words[n])) for n in data.node_ids]
    assert pairs(data) == mirrored(rows(folder / "musae_PTBR_edges.csv")[1:])


def test_facebook_pages_has_named_classes_and_counts_its_loops(real_data):
    data = SocialDataModule("Facebook pages")
    types = {row[0]: row[3] for row in rows(real_data / "facebook_pages/musae_facebook_target.csv")[1:]}
    names = data.class_names
    assert [names[label] for label in data.graph.y.tolist()] == [types[node] for node in data.node_ids]
    assert data.notes == {"self-loops dropped": 179, "one-way edges mirrored": 171_002 - 179}


def test_nba_keeps_its_large_ids_and_unlabelled_players(real_data):
    data, players = SocialDataModule("NBA"), rows(real_data / "nba/nba.csv")[1:]
    assert data.node_ids == [row[0] for row in players]
    assert sum(int(node) > 2**53 for node in data.node_ids) == 11
    assert data.graph.y.tolist() == [int(row[1]) for row in players] and (data.graph.y < 0).sum() == 90
    assert np.allclose(data.graph.x.sinh(), np.array([row[2:] for row in players], float), rtol=1e-5)
    assert pairs(data) == mirrored(rows(real_data / "nba/nba_relationship.txt", delimiter="\t"))
    assert data.graph.num_nodes - len(data.graph.edge_index.unique()) == 3


def test_facebook100_matches_pyg(real_data):
    copied(real_data, "facebook100/reed98")
    data, theirs = SocialDataModule("Facebook100-Reed98"), LINKXDataset("root/facebook100", "reed98")[0]
    for key in ("x", "y", "edge_index"):
        assert torch.equal(data.graph[key], theirs[key])
    assert "record_local=True" in data.graph_wide[0]


def test_hashed_categories_do_not_depend_on_other_students(real_data):
    path = copied(real_data, "facebook100/reed98") / "raw/data.mat"
    arrays = loadmat(path)
    savemat(path, {"A": arrays["A"][:100, :100], "local_info": arrays["local_info"][:100]})
    few, everyone = (SocialDataModule("Reed98", record_local=True, root=root) for root in ("root", None))
    assert torch.equal(few.graph.x, everyone.graph.x[:100]) and few.graph_wide == []
    assert len(everyone.graph.x.unique(dim=0)) >= 0.99 * len(SocialDataModule("Reed98").graph.x.unique(dim=0))


def test_tolokers_matches_pyg_in_the_chosen_split(real_data):
    copied(real_data, "heterophilous")
    ours = SocialDataModule("Tolokers", split_index=3).graph
    theirs = HeterophilousGraphDataset("root/heterophilous", "Tolokers")[0]
    for key in ("x", "y", "edge_index"):
        assert torch.equal(ours[key], theirs[key])
    for key in MASKS:
        assert torch.equal(ours[key], theirs[key][:, 3])
    assert SocialDataModule("Tolokers", "random").graph.train_mask.float().mean() == pytest.approx(0.6, abs=0.02)


@pytest.mark.parametrize(
    ("part", "old", "new", "message"),
    [
        ("edges.csv", "0,92\n", "0,99999\n", "names the node 99999"),
        ("target.csv", ",1706\n", ",1273\n", "lists the node 1273 twice"),
        ("target.csv", "1943,False", "1943,maybe", "mature must be one of"),
        ("target.csv", "new_id", "key", "has no 'new_id'"),
        ("features.json", "2248", "3170", "exceeds"),
        ("features.json", "]}", "", "Expecting"),
    ],
)
def test_a_damaged_file_is_named(real_data, part, old, new, message):
    path = copied(real_data, "twitch/PTBR") / f"musae_PTBR_{part}"
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(GraphTrustError, match=f"{part} is not .*{message}"):
        _ = SocialDataModule("Twitch-PTBR", root="root").graph


def test_reddit_matches_pyg():
    write_reddit("root")
    ours, theirs = SocialDataModule("Reddit", root="root").graph, Reddit("root/reddit")[0]
    for key in ("x", "y", "edge_index", *MASKS):
        assert torch.equal(ours[key], theirs[key])


@pytest.mark.parametrize("record_local", [False, True])
def test_reddits_tenth_is_an_induced_subgraph(record_local):
    write_reddit("root")
    data = SocialDataModule("Reddit-tenth", root="root", record_local=record_local)
    tenth, other = data.graph, SocialDataModule("Reddit-tenth", root="root", record_local=record_local, sample_seed=1)
    expected = SocialDataModule("Reddit", root="root").graph.subgraph(tenth.node_id)
    for key in ("x", "y", *MASKS):
        assert torch.equal(tenth[key], expected[key])
    assert edge_set(tenth.edge_index) == edge_set(expected.edge_index) != set()
    assert data.node_ids != other.node_ids and bool(data.graph_wide) != record_local
    if record_local:
        write_reddit("fewer", n=300)
        fewer = SocialDataModule("Reddit-tenth", root="fewer", record_local=True).graph
        assert torch.equal(fewer.node_id, tenth.node_id[tenth.node_id < 300]) and 25 < tenth.num_nodes < 60
    else:
        assert tenth.y.unique(return_counts=True)[1].tolist() == [20, 15, 6]


def test_memory_is_checked_before_reddit_is_unpacked(monkeypatch):
    write_reddit("root")
    monkeypatch.setattr(memory, "available_memory", lambda: 1e6)
    with pytest.raises(GraphTrustError, match=r"Unpacking reddit_data\.npz would take"):
        _ = SocialDataModule("Reddit", root="root").graph


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "Facebook"}, "one of .*Facebook-pages, Reed98"),
        ({"name": "Tolokers", "split_index": 10}, "0 to 9"),
        ({"name": "NBA", "split_index": 1}, "split_seed"),
        ({"name": "Pokec", "profiles_per_class": 0}, "profiles_per_class"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(GraphTrustError, match=message):
        SocialDataModule(**arguments)


def test_twitch_fr_keeps_the_first_of_repeated_rows_and_drops_features_of_no_node():
    Path("root/twitch/FR").mkdir(parents=True)
    for part, content in {
        "target.csv": "id,days,mature,new_id\n9,5,True,1\n8,6,False,0\n9,5,False,1\n",
        "edges.csv": "from,to\n0,1\n",
        "features.json": '{"0": [3], "1": [4], "2": [5]}',
    }.items():
        Path(f"root/twitch/FR/musae_FR_{part}").write_text(content)
    data = SocialDataModule("Twitch-FR", root="root")
    assert data.graph.y.tolist() == [0, 1] and data.graph.x.nonzero().tolist() == [[0, 3], [1, 4]]
    assert data.notes["rows with a repeated id dropped"] == data.notes["features of unlisted nodes dropped"] == 1
