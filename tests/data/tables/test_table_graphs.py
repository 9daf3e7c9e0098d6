"""What tables become: edges by the stated rule, record-local features, and a schema of public facts."""

import json
import math
from collections import defaultdict
from statistics import mean

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import make_trainer
from hypothesis import given
from hypothesis import strategies as st
from table_files import EDGES, IDS, NODES, assert_same_graph, load, named_edges

from lightning_graphtrust import GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import DifferentialPrivacy, ShardedUnlearning
from lightning_graphtrust.data import TableDataModule
from lightning_graphtrust.data.cleaning import clean_edges
from lightning_graphtrust.data.tables.features import read_features
from lightning_graphtrust.data.tables.ids import IdIndex
from lightning_graphtrust.data.tables.options import TableOptions
from lightning_graphtrust.data.tables.reader import read_table

ENDS = st.integers(0, 4)


@given(st.lists(st.tuples(ENDS, ENDS, st.integers(0, 9)), max_size=25), st.booleans(), st.booleans(), st.data())
def test_edges_are_cleaned_as_a_plain_loop_would(rows, directed, loops, draw):
    merge = draw.draw(st.sampled_from(["mean", "sum", "max"]))
    kept = [(u, v, w) for u, v, w in rows if loops or u != v]
    listed = defaultdict(list)
    for u, v, w in kept:
        listed[u, v].append(w)
    merged = {pair: {"mean": mean, "sum": sum, "max": max}[merge](weights) for pair, weights in listed.items()}
    expected = dict(merged)
    for (u, v), w in () if directed else merged.items():
        expected[u, v] = expected[v, u] = mean([w, merged.get((v, u), w)])
    array = np.array(rows, np.int64).reshape(-1, 3).T
    rules = {"directed": directed, "self_loops": loops, "merge": merge}
    index, weights, notes = clean_edges(array[:2], 5, array[2].astype(float), **rules)
    assert list(map(tuple, index.T.tolist())) == sorted(expected)
    assert weights.tolist() == pytest.approx([expected[pair] for pair in sorted(expected)])
    assert torch.equal(clean_edges(array[:2], 5, **rules).edge_index, index)
    assert notes["self-loops dropped"] == len(rows) - len(kept)
    assert notes["duplicate edges merged"] == len(kept) - len(merged)
    assert notes.get("one-way edges mirrored", 0) == len(expected) - len(merged)


def test_repeated_and_mirrored_edges_do_not_add_up():
    """As reported in https://github.com/pyg-team/pytorch_geometric/issues/7998."""
    data = load(edges="source,target,w\n007,7,2\n007,7,2\n7,007,2\n", weight_column="w")
    assert named_edges(data) == {("007", "7"): 2, ("7", "007"): 2}


def test_ids_need_not_be_row_numbers():
    """As reported in https://github.com/pyg-team/pytorch_geometric/issues/4588."""
    nodes = pd.DataFrame({"id": [3, 4, 7, 9, 12], "label": [0, 1, 0, 1, 0]})
    data = load(nodes, pd.DataFrame({"source": [3, 7, 9], "target": [4, 3, 12]}), directed=True)
    assert data.graph.edge_index.tolist() == [[0, 2, 3], [1, 0, 4]]
    assert make_trainer().predict(NodeClassifier(), data)[0].ids == ["3", "4", "7", "9", "12"]


@given(*[st.lists(st.text("0017", min_size=1, max_size=3) | st.just("9" * 19), unique=True, max_size=8)] * 2)
def test_ids_are_found_as_a_dictionary_would(known, asked):
    rows = {name: row for row, name in enumerate(known)}
    assert IdIndex(known).rows(IdIndex(asked).ids).tolist() == [rows.get(name, -1) for name in asked]


@pytest.mark.parametrize("options", [{}, {"missing_features": "flag"}, {"column_types": {"city": "text"}}])
def test_no_row_changes_another_row_or_the_schema(options):
    whole = load(**options, weight_column="weight")
    for node in IDS:
        nodes, edges = (
            "".join(line for line in text.splitlines(True) if node not in line.split(",")[:2])
            for text in (NODES, EDGES)
        )
        rest = load(nodes, edges, **options, weight_column="weight")
        expected = whole.graph.subgraph(torch.tensor([name != node for name in IDS]))
        assert rest.schema == whole.schema
        for name in ("x", "y", "edge_index", "edge_weight", "train_mask", "val_mask", "test_mask"):
            assert torch.equal(rest.graph[name], expected[name])


CELLS = st.sampled_from(["1", "2.5", "", "NA", "true", "no", "Infinity", "red", "blue", "5 kg", "2024-01-05", "1,5"])


@given(st.lists(CELLS, min_size=1, max_size=5), CELLS)
def test_one_row_never_turns_one_type_into_another(cells, other):
    def kind(values):
        table = read_table(pd.DataFrame({"v": values}, dtype=str))
        try:
            _, plan, _ = read_features(table, TableOptions(missing_features="zero"), [], None, {}, [])
            return plan["columns"][0]["type"]
        except GraphTrustError:
            return None

    for neighbour in ([*cells, other], [*cells[1:], other]):
        assert len({kind(cells), kind(neighbour)} - {None}) < 2


def test_the_schema_holds_nothing_from_the_rows_but_class_names():
    assert load().schema == {
        "format": 2,
        "id_column": "id",
        "label_column": "label",
        "split_column": None,
        "class_names": ["churn", "stay"],
        "features": {
            "scaling": "log",
            "missing": "error",
            "columns": [
                *({"name": name, "type": "number", "width": 1} for name in ("age", "balance", "active")),
                {"name": "city", "type": "category", "width": 32},
            ],
        },
        "edges": {"weight_column": None, "directed": False, "self_loops": False, "merge": "mean"},
        "unnamed_columns": None,
    }


@pytest.mark.parametrize("options", [{"scaling": "standard"}, {"unlisted_nodes": "add"}])
@pytest.mark.parametrize("callback", [lambda: DifferentialPrivacy(2.0), lambda: ShardedUnlearning(num_shards=2)])
def test_privacy_and_shards_refuse_graph_wide_options(options, callback):
    with pytest.raises(GraphTrustError, match="=".join(*options.items())):
        make_trainer(callback()).fit(NodeClassifier(), load(**options))


def test_scalings():
    raw = load(scaling="none").graph.x
    logged = [[math.copysign(math.log2(1 + abs(value)), value) for value in row] for row in raw.tolist()]
    torch.testing.assert_close(load().graph.x, torch.tensor(logged))
    assert torch.equal(load().graph.x[:, 2:], raw[:, 2:])  # Binary features stay binary.
    numbers = raw[:, :3]
    standard = (numbers - numbers.mean(0)) / numbers.std(0, correction=0)
    torch.testing.assert_close(load(scaling="standard").graph.x[:, :3], standard)


def test_categories_words_and_vectors():
    nodes = pd.DataFrame(
        {
            "id": list("abcd"),
            "label": [0, 1, 0, 1],
            "plan": ["Pro", " pro", "free", None],
            "bio": ["Cats, and dogs!", "dogs AND cats", "fish", None],
            "embedding": [[1.0, 9.0], [2.0, 8.0], [3.0, 7.0], [4.0, 6.0]],
        }
    )
    plan, bio, embedding = load(nodes, "a,b\n", column_types={"bio": "text"}).graph.x.split([32, 256, 2], 1)
    assert plan.sum(1).tolist() == [2, 2, 2, 0] and bio.sum(1).tolist() == [3, 3, 1, 0]
    assert all(torch.equal(part[0], part[1]) and not torch.equal(part[0], part[2]) for part in (plan, bio))
    assert embedding.tolist() == nodes.embedding.tolist()
    crowded = load(nodes, "a,b\n", feature_columns="plan", hash_width=2)
    assert crowded.notes["categories of plan that share a code with another"] == 1


@pytest.mark.parametrize(
    ("labels", "options", "names", "y"),
    [
        (["10", "2", "-1", "NA"], {}, ["2", "10"], [1, 0, -1, -1]),
        ([1.0, 0.0, None, 1.0], {}, ["0", "1"], [1, 0, -1, 1]),
        (["TRUE", "false", "True", ""], {}, ["False", "True"], [1, 0, 1, -1]),
        ([-1, 1, 1, -1], {"unlabelled": []}, ["-1", "1"], [0, 1, 1, 0]),
        (["1", "2", "unknown", "1"], {"unlabelled": "unknown"}, ["1", "2"], [0, 1, -1, 0]),
        (["NA", "eu", "EU", ""], {"class_names": ["NA", "EU", "AS"]}, ["NA", "EU", "AS"], [0, 1, 1, -1]),
        ([1, 0, 1, -1], {"class_names": ["stay", "churn"]}, ["stay", "churn"], [1, 0, 1, -1]),
        ([0.5, 1.5, 0.5, 1.5], {"class_names": [0.5, 1.5]}, ["0.5", "1.5"], [0, 1, 0, 1]),
    ],
)
def test_labels(labels, options, names, y):
    data = load(pd.DataFrame({"id": list("abcd"), "label": labels}), "a,b\n", **options)
    assert (data.class_names, data.graph.y.tolist()) == (names, y)


def test_a_label_that_may_be_a_class_is_not_dropped_in_silence():
    with pytest.raises(GraphTrustError, match=r"'NA' may mean no label, or be a class like 'AS', 'EU'"):
        load("id,label\na,EU\nb,NA\nc,AS\n", "a,b\n")
    assert load("id,label\na,stay\nb,NA\nc,go\n", "a,b\n").notes["labels read as unlabelled"] == "'NA'"


def test_a_split_column():
    nodes = "id,label,split\na,x,Train\nb,y,validation\nc,x,test\nd,y,\ne,y,train\n"
    graph = load(nodes, "a,b\n", split_column="split").graph
    assert [graph[f"{name}_mask"].nonzero().view(-1).tolist() for name in ("train", "val", "test")] == [
        [0, 4],
        [1],
        [2],
    ]
    with pytest.raises(GraphTrustError, match="Set split_column"):
        load(nodes, "a,b\n")


@pytest.mark.parametrize("scaling", ["log", "standard"])
def test_a_schema_reads_new_rows_as_the_old_ones(scaling):
    old = load(scaling=scaling, weight_column="weight", directed=True)
    schema = json.loads(json.dumps(old.schema))
    assert_same_graph(load(schema=schema), old)
    nodes = "City,Active,extra,Balance,AGE,ID\nköln,no,?,-20.25,45,new\nParis,yes,!,1204.5,31,newer\n"
    new = load(nodes, "from,to,weight\nnew,newer,3\n", schema=schema)
    assert torch.equal(new.graph.x, old.graph.x[[1, 0]]) and named_edges(new) == {("new", "newer"): 3}
    assert new.class_names == old.class_names and new.graph.y.tolist() == [-1, -1]
    with pytest.raises(GraphTrustError, match=r"lacks the column.* 'age', on which the model was trained"):
        load(nodes.replace("AGE", "years"), schema=schema)


def test_positions_cannot_shift_between_tables_without_headers():
    schema = load("a,x,1,5\nb,y,2,6\nc,x,3,7\n", "a,b\n", label_column=1, feature_columns=[2]).schema
    with pytest.raises(GraphTrustError, match=r"4 columns without a header, but nodes.csv has 3"):
        load("a,1,5\nb,2,6\n", "a,b\n", schema=schema)


@pytest.mark.parametrize(
    ("files", "options", "nodes", "pairs", "classes", "unlabelled"),
    [
        (
            ("nba/nba.csv", "nba/nba_relationship.txt"),
            {"id_column": "user_id", "label_column": "salary"},
            403,
            10_621,
            2,
            90,
        ),
        (("pubmed_temporal/pubmed-nodes.csv.gz", "pubmed_temporal/pubmed-edges.csv.gz"), {}, 19_717, 44_324, 3, 0),
        (
            ("twitch/PTBR/musae_PTBR_target.csv", "twitch/PTBR/musae_PTBR_edges.csv"),
            {"id_column": "new_id", "label_column": "mature", "ignore_columns": ["id"]},
            *(1_912, 31_299, 2, 0),
        ),
        (
            ("facebook_pages/musae_facebook_target.csv", "facebook_pages/musae_facebook_edges.csv"),
            {"label_column": "page_type", "column_types": {"page_name": "text"}},
            *(22_470, 171_002 - 179, 4, 0),
        ),
    ],
)
def test_real_tables(real_data, files, options, nodes, pairs, classes, unlabelled):
    data = TableDataModule(*(real_data / name for name in files), **options)
    graph = data.graph
    assert (graph.num_nodes, graph.num_edges, data.num_classes) == (nodes, 2 * pairs, classes)
    assert (graph.y < 0).sum() == unlabelled
    key = options.get("id_column", "id")
    assert data.node_ids == pd.read_csv(real_data / files[0], dtype=str)[key].tolist()
