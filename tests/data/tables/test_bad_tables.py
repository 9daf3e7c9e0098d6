"""Each refusal names the file, the row, the value and the option that resolves it."""

import gzip
import re
from pathlib import Path

import pandas as pd
import pytest
import torch
from table_files import EDGES, IDS, NODES, load, named_edges, tables
from torch_geometric.data import Data, HeteroData

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.errors import GraphTrustWarning


def refused(*parts, nodes=NODES, edges=EDGES, **options):
    with pytest.raises(GraphTrustError, match=".*".join(map(re.escape, parts))):
        load(nodes, edges, **options)


def with_column(text, name, values):
    return "".join(f"{line},{value}\n" for line, value in zip(text.splitlines(), [name, *values], strict=True))


def many(**columns):
    return pd.DataFrame({"id": [f"n{i}" for i in range(60)], "label": ["x", "y"] * 30} | columns)


def test_an_edge_to_an_unlisted_node():
    """As reported in https://github.com/AnacletoLAB/ensmallen/issues/191."""
    given = {"nodes": "id,size,label\nfoo,1,x\nbar,3,y\n", "edges": "source,target\nfoo,bar\n\nbar,baz\n"}
    refused(
        "edges.csv, row 4, column 'target': 'baz' is not in the node table", "unlisted_nodes", "drop", "add", **given
    )
    dropped = load(**given, unlisted_nodes="drop")
    assert set(named_edges(dropped)) == {("foo", "bar"), ("bar", "foo")} and not dropped.graph_wide
    assert dropped.notes["edges to unlisted nodes dropped"] == 1
    added = load(**given, unlisted_nodes="add")
    assert added.node_ids == ["foo", "bar", "baz"] and ("baz", "bar") in named_edges(added)
    assert added.graph.x.tolist() == [[1], [2], [0]] and added.graph.y.tolist() == [0, 1, -1]
    assert added.notes["unlisted nodes added"] == 1 and added.graph_wide


@pytest.mark.parametrize("near", ["07", "7.0"])
def test_integer_ids_match_as_text(near):
    given = {"nodes": "id,label\n7,x\n8,y\n", "edges": f"source,target\n{near},8\n"}
    refused(f"'{near}' is not in the node table", "there is a node '7'", **given)
    with pytest.warns(GraphTrustWarning, match="Most ids in edges.csv are not in the node table"):
        refused("No edge of edges.csv joins two listed nodes", **given, unlisted_nodes="drop")


def test_a_duplicate_id():
    nodes = NODES + "NA,99,1,true,Paris,churn\n"
    refused("nodes.csv, row 10, column 'id': 'NA' is also the id of row 4", "duplicate_ids", nodes=nodes)
    for keep, age in (("first", 28), ("last", 99)):
        data = load(nodes, duplicate_ids=keep, scaling="none")
        assert sorted(data.node_ids) == sorted(IDS) and data.graph.x[data.node_ids.index("NA"), 0] == age
        assert data.notes["rows with a repeated id dropped"] == 1


def test_ids_that_another_program_has_damaged():
    edges = pd.DataFrame({"source": [1.0], "target": [2.0]})
    assert load(pd.DataFrame({"id": [1.0, 2.0], "label": [0, 1]}), edges).node_ids == ["1", "2"]
    assert load(pd.DataFrame({"id": [1, 2, 2**70], "label": [0, 1, 1]}), edges).node_ids[2] == str(2**70)
    refused("row 2", "may have lost digits", nodes=pd.DataFrame({"id": [1, 2, 2.0**53], "label": [0, 1, 1]}))
    refused("row 1", "keep_default_na=False", nodes=pd.DataFrame({"id": ["a", None], "label": [0, 1]}))
    refused("A spreadsheet seems to have rounded", nodes="id,label\n9.0072E+15,x\n9.0072E+15,y\n")


@pytest.mark.parametrize("cell", ["", "NaN", "inf", "-Infinity", "n/a", "1e999"])
def test_a_feature_that_is_not_finite(cell):
    nodes = NODES.replace("0.5,true", f"{cell},true")
    shown = repr(cell) if cell else "an empty cell"
    refused(f"nodes.csv, row 4, column 'balance': {shown} is not a finite number", "missing_features", nodes=nodes)
    options = {"feature_columns": ["balance"], "scaling": "none"}
    assert load(nodes, missing_features="zero", **options).graph.x[1:3].tolist() == [[-20.25], [0]]
    flagged = load(nodes, missing_features="flag", **options)
    assert flagged.graph.x[1:3].tolist() == [[-20.25, 0], [0, 1]]
    assert flagged.notes["missing values of balance set to 0"] == 1


@pytest.mark.parametrize(
    "option", ["id_column", "label_column", "split_column", "source_column", "target_column", "weight_column"]
)
def test_a_missing_column(option):
    refused(".csv has no column 'nope'. Its columns are '", f"Set {option}", **{option: "nope"})


@pytest.mark.parametrize("option", ["feature_columns", "ignore_columns"])
def test_a_misspelt_name_in_a_list(option):
    refused("'agge'", option, **{option: ["agge"]})


@pytest.mark.parametrize(
    ("given", "parts"),
    [
        (
            {"nodes": NODES.replace("New York,stay", "New York, NY,stay")},
            ["nodes.csv, row 4", "has 7 cell(s)", "quote"],
        ),
        ({"nodes": "Title\n\n" + NODES[:-12]}, ["nodes.csv, row 11", "has 4 cell(s)"]),
        ({"edges": "007\n7,NA\nNA,zoë\nzoë,7\n"}, ["edges.csv, row 1", "does not fit"]),
        (
            {"nodes": NODES.replace(",stay\n7", ',"stay\n7').replace(",churn\nNA", ',churn"\nNA')},
            ["row 2", "its quote"],
        ),
        ({"nodes": NODES.replace("31,", "thirty,")}, ["row 2, column 'age': 'thirty' is not a number", "column_types"]),
        ({"nodes": with_column(NODES, "fee", ["$5"] * 8)}, ["'$5' is not a number"]),
        ({"nodes": with_column(NODES, "share", ["5%"] * 8)}, ["'5%' is not a number"]),
        ({"nodes": with_column(NODES, "joined", ["2024-01-05"] * 8)}, ["holds dates", "ignore_columns"]),
        ({"nodes": with_column(NODES, "age", range(8))}, ["2 columns called 'age'"]),
        ({"nodes": NODES + "Total,315,,,,\n"}, ["row 10", "row of totals"]),
        ({"nodes": NODES.replace("stay", "Stay", 1)}, ["letter case", "class_names"]),
        ({"nodes": NODES.replace("churn", "-1")}, ["at least two classes", "'-1'", "unlabelled"]),
        ({"class_names": ["stay", "leave"]}, ["row 3, column 'label': 'churn' is not one of the classes"]),
        ({"categories": {"city": ["Paris", "Köln"]}}, ["row 4", "'New York' is not one of the declared categories"]),
        ({"split_column": "city"}, ["'Paris' is not train, val, test or empty"]),
        ({"feature_columns": ["age", "label"]}, ["'label'", "has another job"]),
        ({"edges": EDGES.replace("0.25", "-1"), "weight_column": "weight"}, ["row 4", "'-1' is negative"]),
        ({"edges": "a,b,c\n007,7,NA\n"}, ["Which columns", "source_column and target_column"]),
        ({"edges": None}, ["holds one table", "as edges"]),
        ({"nodes": ""}, ["nodes.csv is empty"]),
        ({"nodes": "id,label\n"}, ["nodes.csv has no nodes"]),
        ({"nodes": Path("absent.csv")}, ["There is no file absent.csv"]),
        ({"nodes": gzip.compress(NODES.encode())[:-20]}, ["nodes.csv", "cut short"]),
        ({"nodes": pd.DataFrame({"id": [1]}).to_parquet()[:-20]}, ["nodes.csv", "cut short"]),
        ({"nodes": NODES.encode("utf-16-le")}, ["Set encoding"]),
        ({"encoding": "klingon"}, ["klingon", "Set encoding"]),
        ({"nodes": '[{"id": 1, "label": 2}'}, ["is not valid JSON"]),
        ({"nodes": Data()}, ["GraphDataModule"]),
        ({"scaling": "minmax"}, ["scaling must be one of"]),
    ],
)
def test_bad_tables(given, parts):
    refused(*parts, **given)


def test_a_company_called_total_is_a_node():
    assert load(NODES + "Total,100,5,true,Paris,stay\n").node_ids[-1] == "Total"


def test_free_text_never_becomes_columns_of_its_own():
    given = {"nodes": many(bio=[f"I like the number {i}" for i in range(60)]), "edges": "n0,n1\n"}
    refused("'bio'", "60 different values", "free text", "ignore_columns", "column_types", **given)
    assert load(**given, ignore_columns=["bio"]).featureless
    assert load(**given, column_types={"bio": "category"}).num_features == 32
    assert load(**given, column_types={"bio": "text"}, text_width=64).num_features == 64


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ({"nodes": {"user": many(), "shop": many()}}, "Heterogeneous graphs"),
        ({"nodes": HeteroData()}, "Heterogeneous graphs"),
        ({"nodes": with_column(NODES, "Node Type", ["user", "shop"] * 4)}, "heterogeneous graphs"),
        ({"edges": with_column(EDGES, "relation", ["buys", "knows"] * 3)}, "heterogeneous graphs"),
        ({"edges": with_column(EDGES, "fraud", [0, 1] * 3), "label_column": "fraud"}, "Link prediction"),
        ({"label_column": "balance"}, "Regression"),
        ({"nodes": many(label=range(1000, 1060))}, "Regression"),
        ({"label_column": ["label", "active"]}, "Multi-label"),
        ({"nodes": many(label=[["x"], ["x", "y"]] * 30)}, "Multi-label"),
        ({"nodes": NODES.replace("stay", "stay|churn", 1)}, "Multi-label"),
    ],
)
def test_other_tasks_are_refused_by_name(given, name):
    refused(name, "not supported", **given)


def test_kinds_of_edge_can_be_ignored():
    edges = with_column(EDGES, "relation", ["buys", "knows"] * 3)
    assert load(edges=edges, ignore_columns="relation").graph.num_edges == 12


def test_a_saved_graph_is_never_unpickled():
    """As reported in https://github.com/pyg-team/pytorch_geometric/issues/9727."""
    torch.save(Data(x=torch.ones(2, 1)), "graph.pt")
    refused("graph.pt is", "saved torch object", "Save the table as CSV", nodes=Path("graph.pt"))


def test_memory_is_checked_before_allocating(monkeypatch):
    refused("8 nodes by 1,000,000,000,003 features would take", "Lower hash_width", hash_width=10**12, sparse=False)
    data = tables()
    monkeypatch.setattr("lightning_graphtrust.core.memory.available_memory", lambda: 100)
    with pytest.raises(GraphTrustError, match=r"Reading nodes\.csv would take"):
        data.setup("fit") or data.graph
