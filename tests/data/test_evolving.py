from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import make_trainer
from hypothesis import given
from hypothesis import strategies as st

from lightning_graphtrust import GraphTrustError, NodeClassifier
from lightning_graphtrust.core import memory
from lightning_graphtrust.data import EvolvingDataModule, GraphDataModule

PERIODS = {"val_from": 6, "test_from": 8, "snapshot_every": 2, "train_snapshots": 3, "class_names": ["0", "1"]}
ENDS = [2, 4, 6, 8, 10, 12]


def tables(seed=0, n=40, repeats=0, node_times=True, edge_times=True):
    """Times from 0 to 11, in no order. ``repeats`` rows give a node new features and a new label."""
    generator = np.random.default_rng(seed)
    ids = np.array([f"0{node}" for node in range(n)])
    nodes = pd.DataFrame(
        {"id": [*ids, *generator.choice(ids, repeats)], "time": generator.permutation(n + repeats) % 12}
    )
    nodes = nodes.drop_duplicates().sample(frac=1, random_state=seed)
    nodes["label"], nodes["size"] = generator.integers(2, size=len(nodes)), generator.integers(99, size=len(nodes))
    edges = pd.DataFrame({"source": generator.choice(ids, 2 * n), "target": generator.choice(ids, 2 * n)})
    edges["time"], edges["amount"] = generator.integers(12, size=2 * n), generator.integers(1, 9, size=2 * n)
    return nodes if node_times else nodes.drop(columns="time"), edges if edge_times else edges.drop(columns="time")


def evolving(nodes, edges, **options):
    ignored = {"ignore_columns": ["amount"]}
    return EvolvingDataModule(nodes=nodes, edges=edges, **{"scaling": "none", **ignored, **PERIODS, **options})


def contents(graph):
    """Everything that a batch holds, as plain values."""
    return {key: value.tolist() if torch.is_tensor(value) else value for key, value in graph.to_dict().items()}


def batch(data, stage):
    return next(iter(getattr(data, f"{stage}_dataloader")()))


def masked(graph, mask):
    return [node for node, chosen in zip(graph.node_id, graph[mask], strict=True) if chosen]


def plain_snapshots(nodes, edges, cumulative):
    """For each snapshot, each node's feature, and the edges: the definition, as loops."""
    born = {node: min(nodes.time[nodes.id == node]) for node in nodes.id}
    for start, end in zip([-99, *ENDS], ENDS, strict=False):
        start = -99 if cumulative else start
        state = {row.id: row.size for row in sorted(nodes.itertuples(), key=lambda row: row.time) if row.time < end}
        present, links = {row.id for row in nodes.itertuples() if start <= row.time < end}, set()
        for edge in edges.itertuples():
            ends = {edge.source, edge.target}
            timed = "time" in edges
            if start <= max(edge.time, *map(born.get, ends)) < end if timed else ends <= present:
                links |= {(edge.source, edge.target), (edge.target, edge.source)}
        present |= {node for node, _ in links}
        yield {node: state[node] for node in present}, {(a, b) for a, b in links if a != b}


@given(st.integers(0, 999), st.booleans(), st.booleans(), st.sampled_from([0, 15]))
def test_snapshots_match_their_definition(seed, cumulative, edge_times, repeats):
    nodes, edges = tables(seed, repeats=repeats, edge_times=edge_times)
    graph = evolving(nodes, edges, cumulative=cumulative).graph
    ids, snapshot = graph.node_id, graph["snapshot"].tolist()
    for number, (features, links) in enumerate(plain_snapshots(nodes, edges, cumulative)):
        assert {ids[row]: float(graph.x[row]) for row in range(len(ids)) if snapshot[row] == number} == features
        ours = [(ids[a], ids[b]) for a, b in graph.edge_index.T.tolist() if snapshot[a] == number]
        assert sorted(ours) == sorted(links)
    born = nodes.groupby("id").time.min()
    assert set(masked(graph, "train_mask")) == set(born.index[born < 6])
    assert sorted(masked(graph, "val_mask")) == sorted(born.index[born.between(6, 7)])
    assert sorted(masked(graph, "test_mask")) == sorted(born.index[born >= 8])


def with_another_future(nodes, edges, start):
    """Everything from ``start`` on is replaced: other nodes, edges, features and labels."""
    born = nodes.groupby("id").time.min()
    past = list(born.index[born < start])
    new = [f"new{number}" for number in range(9)]
    later = pd.DataFrame({"id": new + past[:5], "time": 20, "label": 1, "size": 1000})
    later.loc[0, "time"] = start
    links = pd.DataFrame({"source": (new + past)[:20], "target": past[0], "time": start, "amount": 50})
    kept = edges[edges.source.isin(past) & edges.target.isin(past) & (edges.time < start)]
    return pd.concat([later, nodes[nodes.time < start]]), pd.concat([links, kept])


@pytest.mark.parametrize(("stage", "start"), [("train", 6), ("val", 8)])
@pytest.mark.parametrize("options", [{}, {"cumulative": False}, {"split": "id"}, {"split": "id", "inductive": True}])
def test_a_stage_sees_the_same_batch_whatever_its_future(stage, start, options):
    options = options | {"weight_column": "amount", "merge_weights": "sum"}
    real = tables(repeats=15)
    ours, other = evolving(*real, **options), evolving(*with_another_future(*real, start), **options)
    assert contents(batch(ours, stage)) == contents(batch(other, stage))
    assert batch(ours, stage).num_edges and contents(batch(ours, "test")) != contents(batch(other, "test"))


@pytest.mark.parametrize("sampling", [{}, {"num_neighbors": [2, 2], "batch_size": 16}])
def test_weights_learnt_from_degrees_do_not_depend_on_the_future(sampling):
    def fitted(nodes, edges):
        torch.manual_seed(0)
        data, model = evolving(nodes.drop(columns="size"), edges, **sampling), NodeClassifier(arch="sage")
        make_trainer().fit(model, data)
        assert data.featureless
        return torch.cat([value.flatten() for value in model.state_dict().values()])

    real = tables()
    assert torch.equal(fitted(*real), fitted(*with_another_future(*real, 6)))
    assert not torch.equal(fitted(*real), fitted(*with_another_future(*real, 5)))


@pytest.mark.parametrize("cumulative", [True, False])
def test_a_split_by_id_scores_each_held_out_node_once_and_hides_its_label(cumulative):
    nodes, edges = tables(n=80, node_times=False)
    data = evolving(nodes, edges, split="id", untimed_nodes="present", cumulative=cumulative)
    train, val, test = (Counter(masked(data.graph, f"{part}_mask")) for part in ("train", "val", "test"))
    assert set(train.values()) == {3} and set(val.values()) == set(test.values()) == {1}
    assert sorted([*train, *val, *test]) == sorted(nodes.id) and data.graph_wide == []
    for stage, known in (("train", {*train}), ("val", {*train, *val})):
        seen = batch(data, stage)
        assert {node for node, label in zip(seen.node_id, seen.y, strict=True) if label >= 0} == known
    hidden = evolving(nodes, edges, split="id", untimed_nodes="present", cumulative=cumulative, inductive=True)
    assert set(batch(hidden, "train").node_id) == {*train} and set(batch(hidden, "val").node_id) == {*train, *val}


def test_a_label_counts_from_the_time_of_its_row():
    rows = [("a", 0, "0"), ("b", 0, ""), ("b", 7, "1"), ("c", 8, ""), ("c", 10, "1"), ("d", 6, ""), ("d", 9, "0")]
    graph = evolving(pd.DataFrame(rows, columns=["id", "time", "label"]), pd.DataFrame({"u": ["a"], "v": ["b"]})).graph
    scored = {
        mask: [(graph.node_id[r], int(graph["snapshot"][r])) for r in (graph[mask] & (graph.y >= 0)).nonzero().view(-1)]
        for mask in ("train_mask", "val_mask", "test_mask")
    }
    assert scored == {"train_mask": [("a", 0), ("a", 1), ("a", 2)], "val_mask": [], "test_mask": [("c", 5)]}


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ({"repeats": 15}, {}),
        ({}, {"train_snapshots": None}),
        ({"edge_times": False}, {"cumulative": False}),
        ({"node_times": False}, {"split": "id", "untimed_nodes": "present"}),
    ],
)
def test_without_graph_wide_steps_a_node_changes_only_its_own_rows(shape, options):
    nodes, edges = tables(**shape)
    data = evolving(nodes, edges, **options)
    for node in nodes.id[:6]:
        without = evolving(nodes[nodes.id != node], edges, unlisted_nodes="drop", **options).graph
        kept = data.graph.subgraph(torch.tensor([other != node for other in data.node_ids]))
        assert contents(without) == contents(kept)
    assert data.graph_wide == []


@pytest.mark.parametrize(
    ("shape", "options", "cause"),
    [
        ({"node_times": False}, {}, "first edge"),
        ({}, {"cumulative": False}, "cumulative=False"),
        ({}, {"val_from": None, "test_from": None}, "val_from=7 and test_from=9"),
        ({"node_times": False}, {"split": "id", "untimed_nodes": "present", "train_snapshots": None}, "earliest edge"),
    ],
)
def test_steps_that_look_at_several_nodes_are_declared(shape, options, cause):
    data = evolving(*tables(**shape), **options)
    assert [cause in step for step in data.train_dataloader().provenance.graph_wide] == [True]


def test_an_untimed_node_arrives_with_its_first_edge():
    nodes = pd.DataFrame({"id": list("abcde"), "label": [0, 1, 0, 1, 0]})
    data = evolving(nodes, pd.DataFrame({"source": list("adcd"), "target": list("bcbd"), "time": [1, 9, 6, 0]}))
    assert [sorted({*masked(data.graph, f"{part}_mask")}) for part in ("train", "val", "test")] == [
        ["a", "b"],
        ["c"],
        ["d", "e"],
    ]
    assert data.notes["nodes without a timed edge, put in the last snapshot"] == 1


@pytest.mark.parametrize(
    ("spelling", "options"),
    [("%Y-%m-%d", {}), ("%d %b %Y", {}), ("%d/%m/%Y", {"date_format": "%d/%m/%Y"}), (None, {})],
)
def test_dates_give_the_same_snapshots_as_numbers(spelling, options):
    def dated(table, name):
        dates = pd.to_datetime([f"2024-{month + 1}-01" for month in table.time])
        if spelling is None:
            return table.assign(time=dates)
        table.assign(time=dates.strftime(spelling)).to_csv(name, sep=";", index=False)
        return name

    nodes, edges = tables()
    periods = {"val_from": "2024-07-01", "test_from": "Sep 1, 2024", "snapshot_every": "2 months"}
    data = evolving(dated(nodes, "n.csv"), dated(edges, "e.csv"), **periods, **options)
    assert contents(data.graph) == contents(evolving(nodes, edges).graph)
    assert data.notes["snapshots"] == "3 for training, 1 for validation from 2024-07-01, 2 for testing from 2024-09-01"


def test_fractional_times_fall_on_the_right_side_of_a_cut():
    nodes, edges = tables()
    tenths = (table.assign(time=table.time / 10) for table in (nodes, edges))
    data = evolving(*tenths, val_from=0.6, test_from=0.8, snapshot_every=0.1, train_snapshots=None)
    assert contents(data.graph) == contents(evolving(nodes, edges, snapshot_every=1, train_snapshots=None).graph)


def test_by_default_there_are_three_snapshots_and_without_val_from_two():
    nodes, edges = tables(n=120)
    graph = EvolvingDataModule(nodes=nodes, edges=edges).graph
    assert [int(graph[f"{part}_mask"].sum()) for part in ("train", "val", "test")] == [70, 30, 20]
    assert graph["snapshot"].bincount().tolist() == [70, 100, 120]
    data = EvolvingDataModule(nodes=nodes, edges=edges, test_from=9)
    assert data.graph["snapshot"].bincount().tolist() == [90, 120] and not data.graph.val_mask.any()
    assert batch(data, "val").num_nodes == 90


def test_a_schema_keeps_the_periods_that_were_chosen():
    nodes, edges = tables(n=120)
    first = EvolvingDataModule(nodes=nodes, edges=edges)
    tested = masked(first.graph, "test_mask")
    grown = pd.concat([nodes, nodes.assign(id=nodes.id + "x", time=20)])
    again = EvolvingDataModule(nodes=grown, edges=edges, schema=first.schema).graph
    assert masked(again, "train_mask") == masked(first.graph, "train_mask")
    assert [node for node in masked(again, "test_mask") if "x" not in node] == tested


def test_a_row_without_a_time_is_an_error_or_never_reaches_training():
    nodes, edges = tables()
    nodes["time"] = nodes.time.where(nodes.id != "07")
    with pytest.raises(GraphTrustError, match=r"row \d+, column 'time': an empty cell .* missing_times"):
        _ = evolving(nodes, edges).graph
    data = evolving(nodes, edges, missing_times="last")
    assert [int(data.graph["snapshot"][row]) for row, node in enumerate(data.node_ids) if node == "07"] == [5]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (None, {"time_column": "when"}, "Neither table has a column 'when'"),
        (None, {"edge_time_column": "when"}, "no column 'when'.*edge_time_column"),
        (None, {"val_from": 9}, "is after test_from"),
        (None, {"test_from": None}, "val_from needs test_from"),
        (None, {"test_from": 50}, "No labelled node is left to test on from 50. The times run from 0 to 11"),
        (None, {"val_from": 0}, "left to train on before 0"),
        (None, {"val_from": "soon"}, "val_from must be a number, or a date"),
        (None, {"snapshot_every": "fortnight"}, "snapshot_every must be"),
        (None, {"snapshot_every": "1 year"}, "must be a number too"),
        (None, {"snapshot_every": -1}, "snapshot_every must be"),
        (None, {"snapshot_every": 1e-6}, "over 5,000 snapshots"),
        (None, {"snapshot_every": None}, "train_snapshots needs snapshot_every"),
        (None, {"scaling": "standard"}, "future's means"),
        (None, {"split_column": "size"}, "Unset split_column"),
        (None, {"name": "Elliptic"}, "either a name"),
        (lambda n, e: (pd.concat([n, n[:1]]), e), {}, "same time.*duplicate_ids"),
        (lambda n, e: (n.assign(time="2024-01-31"), e), {}, "one holds dates and one numbers"),
        (lambda n, e: (n.assign(time="2024-01-31"), e[["source", "target"]]), {}, "needs a unit"),
        (lambda n, e: (n.assign(time="2024-01-31"), e[["source", "target"]]), {"snapshot_every": "day"}, "be a date"),
        (lambda n, e: (n.assign(time=1), e), {"val_from": None, "test_from": None}, "only 1 different times"),
        (lambda n, e: (n.drop(columns="time"), e), {"untimed_nodes": "present"}, "Set split=id"),
    ],
)
def test_bad_input_names_its_cause(change, options, message):
    with pytest.raises(GraphTrustError, match=message):
        _ = evolving(*(change(*tables()) if change else tables()), **options).graph


def test_memory_is_checked_before_the_snapshots_are_built(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 1e6)
    with pytest.raises(GraphTrustError, match=r"snapshots with .* would take .* Raise snapshot_every"):
        _ = evolving(*tables(), snapshot_every=0.01).graph


@pytest.mark.parametrize("split", ["time", "id"])
def test_a_stored_graph_validates_on_what_its_source_did(split):
    nodes, edges = tables()
    source = EvolvingDataModule(nodes=nodes, edges=edges, **PERIODS, split=split, inductive=True)
    first, second = (
        next(iter(data.val_dataloader())) for data in (source, GraphDataModule(source.graph, inductive=True))
    )
    assert first.node_id == second.node_id and torch.equal(first.edge_index, second.edge_index)
