import csv
import gzip
import json
from collections import Counter
from datetime import datetime, timezone
from pathlib import Path

import numpy as np
import pytest
from named_files import write_elliptic

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.data import EvolvingDataModule


def last_snapshot(graph):
    return graph.subgraph(graph["snapshot"] == graph["snapshot"].max())


def pairs(graph):
    ids = graph.node_id
    return {(ids[a], ids[b]) for a, b in graph.edge_index.T.tolist()}


def mirrored(listed):
    return {pair for a, b, *_ in listed for pair in ((a, b), (b, a)) if a != b}


def assert_split(data, born, val_from, test_from):
    """Training sees the nodes born before val_from, and each later node is scored once."""
    graph, ids = data.graph, np.array(data.node_ids)
    early = {node for node, time in born.items() if time < val_from}
    assert set(next(iter(data.train_dataloader())).node_id) == set(ids[graph.train_mask]) == early
    assert sorted(ids[graph.val_mask]) == sorted(n for n, time in born.items() if val_from <= time < test_from)
    assert sorted(ids[graph.test_mask]) == sorted(n for n, time in born.items() if time >= test_from)


def first_times(events):
    born = {}
    for a, b, time in sorted(events, key=lambda event: event[2]):
        born.setdefault(a, time)
        born.setdefault(b, time)
    return born


@pytest.mark.parametrize("classes", [("1", "2", "unknown"), ("1", "2")])
def test_elliptic_has_a_snapshot_per_step_and_joins_labels_on_the_id(classes):
    nodes, edges = write_elliptic("root", classes=classes)
    data = EvolvingDataModule("elliptic", root="root")
    graph, (steps, labels, features) = data.graph, zip(*nodes.values(), strict=True)
    assert data.node_ids == list(nodes) and (graph["snapshot"] + 1).tolist() == list(steps)
    assert graph.y.tolist() == [{"1": 1, "2": 0, "unknown": -1}[label] for label in labels]
    assert data.class_names == ["licit", "illicit"]
    assert np.allclose(graph.x, features) and pairs(graph) == mirrored(edges)
    assert_split(data, dict(zip(nodes, steps, strict=True)), 31, 35)


def test_elliptics_neighbourhood_features_are_declared_or_left_out():
    write_elliptic("root")
    published, local = (EvolvingDataModule("Elliptic", root="root", local_features=flag) for flag in (False, True))
    assert np.array_equal(local.graph.x, published.graph.x[:, :93])
    assert "local_features=True" in published.graph_wide[0] and local.graph_wide == []


@pytest.mark.parametrize(
    ("part", "line", "message"),
    [("edgelist", "1,2\n", "names the node 1"), ("classes", "1,3\n", "not 1, 2 or unknown"), ("features", "x,y\n", "")],
)
def test_a_damaged_elliptic_file_is_named(part, line, message):
    write_elliptic("root")
    with Path(f"root/elliptic/raw/elliptic_txs_{part}.csv").open("a") as file:
        file.write(line)
    with pytest.raises(GraphTrustError, match=rf"{part}\.csv is not Elliptic's .*{message}"):
        _ = EvolvingDataModule("Elliptic", root="root").graph


@pytest.mark.parametrize(
    ("option", "message"),
    [("label_column", "fixed columns"), ("time_column", "fixed"), ("local_features", "Elliptic only")],
)
def test_a_named_set_refuses_options_that_it_would_ignore(option, message):
    with pytest.raises(GraphTrustError, match=message):
        EvolvingDataModule("PubMed", **{option: "x"})


def test_temporal_pubmed_matches_a_plain_reading_of_its_files(real_data):
    def read(name):
        return gzip.decompress((real_data / f"pubmed_temporal/pubmed-{name}.gz").read_bytes()).decode()

    data = EvolvingDataModule("PubMed-temporal")
    born = {node: int(year or 9999) for node, year in json.loads(read("times.json")).items()}
    edges, labels = (list(csv.reader(read(name).splitlines()))[1:] for name in ("edges.csv", "nodes.csv"))
    last, names = last_snapshot(data.graph), data.class_names
    assert (last.num_nodes, len(edges), last.num_edges) == (19_717, 44_335, 2 * 44_324)
    assert dict(zip(last.node_id, (names[label] for label in last.y.tolist()), strict=True)) == dict(labels)
    assert_split(data, born, 2003, 2006)
    past = [edge for edge in edges if max(int(edge[2]), born[edge[0]], born[edge[1]]) < 2003]
    assert pairs(next(iter(data.train_dataloader()))) == mirrored(past)
    assert data.featureless and data.graph_wide == []
    assert last_snapshot(EvolvingDataModule("PubMed", directed=True).graph).num_edges == 44_335


def test_temporal_dblp_matches_a_plain_reading_of_its_files(real_data):
    data, folder = EvolvingDataModule("DBLP-temporal"), real_data / "dblp_temporal"
    lines = [line.split() for line in (folder / "dblp.txt").read_text().splitlines()]
    steps = {time: step for step, time in enumerate(sorted({line[2] for line in lines}, key=float))}
    events = [(a, b, steps[time]) for a, b, time in lines]
    last = last_snapshot(data.graph)
    assert (last.num_nodes, len(events), len(steps), data.num_classes) == (25_387, 185_480, 25, 10)
    labels = dict(line.split() for line in (folder / "node2label.txt").read_text().splitlines())
    assert dict(zip(last.node_id, map(str, last.y.tolist()), strict=True)) == labels
    assert data.notes["duplicate edges merged"] == len(events) - len({event[:2] for event in events})
    assert_split(data, first_times(events), 19, 22)
    assert pairs(next(iter(data.train_dataloader()))) == mirrored(event for event in events if event[2] < 19)
    assert "first edge" in data.graph_wide[0]


def test_twitch_grows_from_its_oldest_accounts(real_data):
    data = EvolvingDataModule("Twitch-PTBR")
    users = csv.DictReader((real_data / "twitch/PTBR/musae_PTBR_target.csv").read_text().splitlines())
    assert_split(data, {user["new_id"]: -int(user["days"]) for user in users}, -1300, -850)
    assert last_snapshot(data.graph).x.shape == (1912, 3170) and data.graph_wide == []


def test_bitcoin_otc_keeps_its_id_gaps_and_is_cut_at_dates(real_data):
    path = real_data / "bitcoin_otc/raw/soc-sign-bitcoinotc.csv"
    events = [(a, b, float(time)) for a, b, _, time in csv.reader(path.read_text().splitlines())]
    born = first_times(events)
    Path("users.csv").write_text("id,label\n" + "".join(f"{user},\n" for user in born))
    periods = {"val_from": "2013-07-01", "test_from": "2014-01-01", "snapshot_every": "1 year"}
    data = EvolvingDataModule(
        nodes="users.csv", edges=path, time_column=3, class_names=["no", "yes"], directed=True, **periods
    )
    last = last_snapshot(data.graph)
    assert (last.num_nodes, last.num_edges, max(map(int, last.node_id))) == (5881, 35_592, 6005)
    assert pairs(last) == {event[:2] for event in events}
    months = [(2011, 7), (2012, 7), (2013, 7), (2014, 1), (2015, 1), (2016, 1), (2017, 1)]
    ends = [datetime(year, month, 1, tzinfo=timezone.utc).timestamp() for year, month in months]
    sizes = Counter(data.graph["snapshot"][data.graph.edge_index[0]].tolist())
    assert list(sizes.values()) == [sum(time < end for *_, time in events) for end in ends]
    assert_split(data, born, ends[2], ends[3])
