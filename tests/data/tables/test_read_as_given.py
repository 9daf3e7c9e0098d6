"""Columns, headers, ids and times mean what the user meant, or the table is refused."""

import json
import unicodedata
from datetime import datetime, timezone

import numpy as np
import pandas as pd
import pytest
from table_files import EDGES, NODES, assert_same_graph, load, named_edges, write

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.data import EvolvingDataModule
from lightning_graphtrust.data.tables.reader import read_table
from lightning_graphtrust.data.tables.times import read_times

BARE = {
    "nodes": "5,0,1,x,train,a\n6,1,0,y,test,b\n7,1,1,x,val,c\n8,0,0,y,train,d\n",
    "edges": "9,b,a,2\n8,c,b,3\n",
    "nodes_header": False,
    "edges_header": False,
}
POSITIONS = {
    "id_column": 5,
    "label_column": 3,
    "split_column": 4,
    "source_column": 2,
    "target_column": 1,
    "weight_column": 3,
}


@pytest.mark.parametrize("option", POSITIONS)
def test_a_position_from_the_end_may_be_text(option):
    width = 6 if option in ("id_column", "label_column", "split_column") else 4
    given = POSITIONS | {option: str(POSITIONS[option] - width)}
    assert_same_graph(load(**BARE, **given, directed=True), load(**BARE, **POSITIONS, directed=True))


@pytest.mark.parametrize(
    "options",
    [
        lambda key: {"feature_columns": [key]},
        lambda key: {"ignore_columns": [key]},
        lambda key: {"column_types": {key: "category"}},
        lambda key: {"categories": {key: ["0", "1"]}},
    ],
)
def test_positions_in_lists_may_be_text(options):
    assert_same_graph(load(**BARE, **POSITIONS, **options("-4")), load(**BARE, **POSITIONS, **options(2)))


def test_an_ignored_position_means_the_node_table_alone():
    data = load("a,1,x\nb,2,y\nc,3,x\n", "a,b,7\nb,c,8\n", label_column=2, ignore_columns=["1"], directed=True)
    assert set(named_edges(data)) == {("a", "b"), ("b", "c")} and data.featureless


def test_digits_that_name_one_column_and_count_to_another_are_refused():
    nodes = "id,0,1,label\na,1,5,x\nb,2,6,y\n"
    with pytest.raises(GraphTrustError, match="-2 is the column '1', and -3 is '0'"):
        load(nodes, "a,b\n", feature_columns=["1"])
    assert load(nodes, "a,b\n", feature_columns=["-2"], scaling="none").graph.x.tolist() == [[5], [6]]
    assert load(nodes, "a,b\n", scaling="none").graph.x.tolist() == [[1, 5], [2, 6]]


def test_the_header_that_pandas_writes_is_neither_an_edge_nor_a_node():
    nodes = "id,label\n0,x\n1,y\n2,x\n"
    edges = pd.DataFrame([(1, 2), (0, 2)]).to_csv(index=False)
    with pytest.raises(GraphTrustError, match=r"header that pandas gives.* edges_header"):
        load(nodes, edges)
    assert [load(nodes, edges, edges_header=header).graph.num_edges for header in (True, False)] == [4, 6]
    with pytest.raises(GraphTrustError, match=r"header that pandas gives.* nodes_header"):
        load(pd.DataFrame([(5, 1), (6, 0)]).to_csv(index=False), "5,6\n")
    assert load("id,label\na,x\nb,y\n", "0,1\na,b\n").graph.num_edges == 2


def test_a_format_1_schema_reads_its_files_as_it_did():
    nodes, edges = "id,label\n0,x\n1,y\n2,x\n", "0,1\n1,2\n"
    old = load(nodes, edges, edges_header=False)
    assert_same_graph(load(nodes, edges, schema=old.schema | {"format": 1}), old)


@pytest.mark.parametrize("edit", [('"number"', '"Number"'), ('"width": 32', '"width": 32.0'), ("label_col", "col")])
def test_an_edited_schema_is_refused(edit):
    with pytest.raises(GraphTrustError, match="schema is damaged"):
        load(schema=json.loads(json.dumps(load().schema).replace(*edit)))


def test_weights_that_a_model_cannot_use_are_refused():
    with pytest.raises(GraphTrustError, match="trained without edge weights"):
        load(schema=load().schema, weight_column="weight")


@pytest.mark.parametrize("form", ["2024-02-13 {}", "2024-02-13T{}", "13.02.2024 {}", "Feb 13, 2024 {}"])
def test_a_time_without_a_zone_is_in_utc_whatever_comes_before(form):
    times = [form.format(time) for time in ("14:00:00+02:00", "12:00:00", "07:00-0500", "12:00", "12:00Z")]
    found = read_times(read_table(pd.DataFrame({"t": times})).columns[0])
    assert set(found.values) == {datetime(2024, 2, 13, 12, tzinfo=timezone.utc).timestamp()}


def test_accents_match_however_they_are_spelt_and_come_back_as_the_node_table_has_them():
    decomposed = unicodedata.normalize("NFD", "zoë")
    assert_same_graph(load(edges=EDGES.replace("zoë", decomposed)), load())
    data = load(NODES.replace("zoë", decomposed))
    assert (decomposed, "1e3") in named_edges(data)
    with pytest.raises(GraphTrustError, match="is also the id of row 8"):
        load(f"{NODES}{decomposed},1,1,true,Paris,stay\n")
    assert (
        len(load("id,label\na,x\nb,y\n", f"from,to\na,zoë\nb,a\nb,{decomposed}\n", unlisted_nodes="add").node_ids) == 3
    )
    nodes = write("timed.csv", f"id,time,label\nzoë,1,x\na,1,y\n{decomposed},2,y\nb,2,x\n")
    timed = EvolvingDataModule(nodes=nodes, edges=write("e.csv", "a,b\n"), test_from=2)
    assert set(timed.node_ids) == {"zoë", "a", "b"}


def test_names_cannot_drive_a_terminal(graphtrust):
    trap = "\x1b]owned\x07\x9b"
    write("n.csv", f"id,f{trap},label\na{trap},,x{trap}\nb,2,y\n")
    write("e.csv", f"source,target,w{trap}\na{trap},b,1\n")
    line = "inspect --nodes n.csv --edges e.csv"
    text, error = graphtrust(f"{line} --data.missing_features zero").out, graphtrust(line, 1).err
    facts = graphtrust(f"{line} --data.missing_features zero --json").out
    assert f"x{trap}" in json.loads(facts)["classes"]
    for output in (text, error, facts):
        assert "owned" in output and not set(output) & set("\x1b\x07\x9b")


NUMBERED = "id,label\n" + "".join(f"{i},{i % 2}\n" for i in range(12))
STEPS = np.arange(12)


@pytest.mark.parametrize(
    "rows",
    [
        np.stack([STEPS[::-1], STEPS]),
        np.eye(12, k=1, dtype=int) + np.eye(12, k=-1, dtype=int),
        (STEPS[:, None] + [3, 4, 6, 8]) % 12,
    ],
)
def test_edges_in_another_shape_are_not_read_as_their_first_two_columns(rows):
    with pytest.raises(GraphTrustError, match="Give each edge a row of its own"):
        load(NUMBERED, pd.DataFrame(rows).to_csv(index=False, header=False))


def test_small_weights_do_not_pass_for_ids():
    assert load(NUMBERED, "".join(f"{i},{(i + 5) % 12},{i % 3}\n" for i in range(12))).graph.num_edges == 24


def test_masks_do_not_become_features():
    nodes = "id,label,train_mask,test_mask\na,x,1,0\nb,y,0,1\n"
    with pytest.raises(GraphTrustError, match=r"'train_mask', 'test_mask' of nodes.csv mark a split"):
        load(nodes, "a,b\n")
