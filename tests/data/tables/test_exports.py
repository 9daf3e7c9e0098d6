"""Tables as other tools export them give the graph that two plain files give."""

import io
import json
import zipfile
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import make_trainer
from scipy import sparse
from table_files import assert_same_graph, load, named_edges, tables, write

from lightning_graphtrust import GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import DifferentialPrivacy, ShardedUnlearning
from lightning_graphtrust.data import EvolvingDataModule, TableDataModule
from lightning_graphtrust.data.requests import read_requests

ROWS = [(f"p{i}", 20 + i, i / 4, ["gold", "basic"][i % 2]) for i in range(8)]
PAIRS = [(f"p{i}", f"p{(i + 1) % 8}") for i in range(8)]


def text(header, rows, *more):
    return "".join(
        ",".join(map(str, row)) + "\n" for row in [*([[header]] if header else []), *((*r, *more) for r in rows)]
    )


NODES, EDGES = text("id,age,score,label", ROWS), text("source,target", PAIRS)


@pytest.fixture
def plain():
    return load(NODES, EDGES)


@pytest.mark.parametrize(
    ("nodes", "edges"),
    [
        ("personId:ID(Person),age:int,score:float,label:string,:LABEL", ":START_ID(Person),:END_ID(Person),:TYPE"),
        (":ID,age,score,label,note:IGNORE", ":START_ID,:END_ID,:TYPE"),
        ("_id,age,score,label,_labels", "_start,_end,_type"),
        ("~id,age:Int,score:Double(single),label:String,~label", "~from,~to,~label"),
    ],
)
def test_the_headers_of_graph_databases(plain, nodes, edges):
    data = tables(text(nodes, ROWS, "Person"), text(edges, PAIRS, "KNOWS"))
    data.keep_constant_columns()  # The kind columns are known by name.
    assert_same_graph(data, plain)


@pytest.mark.parametrize(
    ("nodes", "edges"),
    [
        (text("id,age,score,label,:LABEL", ROWS, "Person") + "m,1,1,gold,Movie\n", EDGES),
        (NODES, text(":START_ID(Person),:END_ID(Movie)", PAIRS)),
        (NODES, text("~from,~to,~label", PAIRS, "knows") + "p0,p2,pays\n"),
    ],
)
def test_several_kinds_are_refused(nodes, edges):
    with pytest.raises(GraphTrustError, match="heterogeneous"):
        load(nodes, edges)


def network():
    graph = nx.Graph()
    graph.add_nodes_from((node, {"age": age, "score": score, "label": label}) for node, age, score, label in ROWS)
    graph.add_edges_from(PAIRS)
    return graph


def write_json(graph, path):
    Path(path).write_text(json.dumps(nx.node_link_data(graph, edges="links")))


@pytest.mark.parametrize("save", [nx.write_graphml, nx.write_gexf, write_json, None])
def test_graph_files(plain, save):
    if save:
        save(network(), "graph")
    assert_same_graph(TableDataModule("graph" if save else network()), plain)


def test_an_undirected_file_has_no_direction_to_keep():
    nx.write_graphml(network(), "g.graphml")
    with pytest.raises(GraphTrustError, match="Unset directed"):
        load(Path("g.graphml"), None, directed=True)
    with pytest.raises(GraphTrustError, match="cut short"):
        load(Path("g.graphml").read_bytes()[:-30], None)


def edited(save, old, new, graph=None):
    save(graph or network(), "graph")
    text = Path("graph").read_text()
    assert old in text
    return Path(write("graph", text.replace(old, new)))


@pytest.mark.parametrize("save", [nx.write_graphml, nx.write_gexf])
def test_an_edge_of_a_graph_file_adds_no_node_unasked(plain, save):
    file = edited(save, '<edge source="p3"', '<!-- <graph> --><edge source="p3" target="p9"/><edge source="p3"')
    with pytest.raises(GraphTrustError, match="'p9' is not in the node table"):
        load(file, None, missing_features="zero")
    assert_same_graph(load(file, None, unlisted_nodes="drop"), plain)
    added = load(file, None, unlisted_nodes="add")
    assert added.node_ids[-1] == "p9" and "unlisted_nodes=add" in added.graph_wide[0]


@pytest.mark.parametrize(
    ("save", "old", "new", "message"),
    [
        (nx.write_graphml, '<node id="p1"', '<node id="p0"', "node 'p0' twice"),
        (nx.write_gexf, '<node id="p1"', '<node id="p0"', "node 'p0' twice"),
        (nx.write_graphml, 'name="score"', 'name="age"', "attribute 'age' twice"),
        (nx.write_gexf, 'title="score"', 'title="age"', "attribute 'age' twice"),
        (nx.write_gexf, 'title="score"', 'title="label"', "attribute 'label' twice"),
        (nx.write_gexf, "</edges>", '<edge source="p0" target="p1" id="0" weight="9"/></edges>', "repeats an edge"),
        (
            nx.write_graphml,
            "<graph ",
            '<key id="k" attr.name="k" attr.type="string"><default>a</default></key><graph ',
            "all kinds",
        ),
    ],
)
def test_nothing_in_a_graph_file_is_overwritten_or_passed_over(save, old, new, message):
    with pytest.raises(GraphTrustError, match=message):
        load(edited(save, old, new), None)


def test_the_names_of_a_gexf_files_nodes_are_no_features_and_its_weights_default_to_one():
    graph = nx.path_graph(4)
    nx.set_node_attributes(graph, {node: {"age": 1, "code": 3 * node, "kind": "ab"[node % 2]} for node in graph})
    graph.edges[0, 1]["weight"] = 2.5
    file = edited(nx.write_gexf, 'title="code"', 'title="id"', graph)
    data = load(file, None, label_column="kind", weight_column="weight")
    assert data.graph.x.tolist() == [[1]] * 4 and data.notes["node columns not used"] == "'id attribute', 'label'"
    assert data.graph.edge_weight.tolist() == [2.5, 2.5, 1, 1, 1, 1]
    named = load(file, None, label_column="kind", column_types={"label": "number"}, scaling="none")
    assert named.graph.x[:, 1].tolist() == [0, 1, 2, 3]


def workbook(merged="", **sheets):
    """The least that a reader of xlsx needs. Bytes are a cell's own XML."""

    def cell(value):
        if isinstance(value, bytes):
            return value.decode()
        return f'<c t="inlineStr"><is><t>{value}</t></is></c>' if isinstance(value, str) else f"<c><v>{value}</v></c>"

    content, kind = io.BytesIO(), "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    with zipfile.ZipFile(content, "w") as book:
        listed = "".join(f'<sheet name="{name}" sheetId="{i + 1}" r:id="{name}"/>' for i, name in enumerate(sheets))
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="{kind}"><sheets>{listed}</sheets></workbook>')
        links = "".join(f'<Relationship Id="{n}" Type="{kind}/worksheet" Target="worksheets/{n}.xml"/>' for n in sheets)
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        root = f'<Relationship Id="a" Type="{kind}/officeDocument" Target="xl/workbook.xml"/>'
        book.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
        for name, rows in sheets.items():
            cells = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            merges = f'<mergeCells><mergeCell ref="{merged}"/></mergeCells>' * bool(merged)
            book.writestr(f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{cells}</sheetData>{merges}</worksheet>")
    return content.getvalue()


def test_workbooks(plain):
    nodes, edges = [("Customers",), ("id", "age", "score", "label"), *ROWS], [("source", "target"), *PAIRS]
    assert_same_graph(load(workbook(Sheet1=nodes), workbook(Sheet1=edges, Sheet2=[])), plain)
    assert_same_graph(load(workbook(Edges=edges, Nodes=nodes), None), plain)
    assert load(workbook(a=[("id", "label"), (7, 0), (8, 1)]), "from,to\n7,8\n").node_ids == ["7", "8"]
    with pytest.raises(GraphTrustError, match="has the sheets 'a', 'b'"):
        load(workbook(a=nodes, b=edges))
    with pytest.raises(GraphTrustError, match="rounded the ids"):
        load(workbook(a=[("id", "label"), (2**60, 0), (2**60 + 1, 1)]))


def test_a_merged_cell_labels_each_of_its_rows():
    book = workbook("B2:B3", a=[("id", "label"), (7, "x"), (8,), (9, "y"), (10,)])
    assert load(book, "from,to\n7,8\n").graph.y.tolist() == [0, 0, 1, -1]


@pytest.mark.parametrize("cell", [b'<c t="e"><v>#N/A</v></c>', b"<c><f>B1</f><v/></c>"])
def test_no_request_is_lost_to_a_cell_without_a_value(cell):
    computed = workbook(a=[("id",), (7,), (b"<c><f>B1</f><v>8</v></c>",)])
    assert read_requests(write("r.xlsx", computed))["nodes"] == ["7", "8"]
    with pytest.raises(GraphTrustError, match="a request could be lost"):
        read_requests(write("r.xlsx", workbook(a=[("id",), (7,), (cell,), (9,)])))


def test_an_infinite_index_is_refused():
    features = write("f.json", json.dumps({node: [1, np.inf][: age % 3] for node, age, *_ in ROWS}))
    with pytest.raises(GraphTrustError, match="something other than whole numbers"):
        load(NODES, EDGES, features=features)


@pytest.mark.parametrize("lines", [False, True])
def test_json_records(plain, lines):
    nodes = pd.read_csv(io.StringIO(NODES)).to_json(orient="records", lines=lines)
    assert_same_graph(load(nodes, json.dumps(PAIRS)), plain)


def test_labels_and_features_are_joined_by_id_whatever_their_order(plain):
    labels = write("labels.csv", text("id,class", [(row[0], row[3]) for row in reversed(ROWS)]))
    features = write("features.csv", text("", [row[:3] for row in ROWS[3:] + ROWS[:3]]))
    assert_same_graph(load(text("", [row[:3] for row in ROWS]), EDGES, labels=labels), plain)
    joined = load(text("id", [row[:1] for row in ROWS]), EDGES, labels=labels, features=features)
    assert_same_graph(joined, plain)
    again = load(text("id", [row[:1] for row in ROWS]), EDGES, labels=labels, features=features, schema=joined.schema)
    assert_same_graph(again, plain)
    with pytest.raises(GraphTrustError, match="Give that of the new nodes as features"):
        load(text("id", [row[:1] for row in ROWS]), EDGES, schema=joined.schema)


def test_rows_that_one_side_of_a_join_lacks():
    nodes, labels = "id,size\na,1\nb,3\nc,7\nd,0\n", write("labels.csv", "id,label\nc,x\nb,unknown\na,y\nz,y\n")
    with pytest.raises(GraphTrustError, match=r"labels.csv, row 5, column 'id': 'z' is not in the node table"):
        load(nodes, "a,b\n", labels=labels)
    options = {"labels": labels, "features": write("f.csv", "id,w,kind\nb,3,u\na,1,v\n"), "unlisted_nodes": "drop"}
    with pytest.raises(GraphTrustError, match=r"'c' has no row in f.csv"):
        load(nodes, "a,b\n", **options)
    graph = load(nodes, "a,b\n", **options, missing_features="zero").graph
    assert graph.y.tolist() == [1, -1, 0, -1] and graph.x[:, :2].tolist() == [[1, 1], [2, 2], [3, 0], [0, 0]]
    assert graph.x[:, 2:].sum(1).tolist() == [2, 2, 0, 0]


@pytest.mark.parametrize("header", ["", "class"])
def test_row_numbers_as_ids(plain, header):
    nodes, labels = text("", [row[1:3] for row in ROWS]), write("labels.csv", text(header, [row[3:] for row in ROWS]))
    edges = text("from,to", [(i + 1.0, (i + 1) % 8 + 1) for i in range(8)])
    data = load(nodes, edges, labels=labels, number_rows_from=1)
    assert data.node_ids == list("12345678") and data.train_dataloader().provenance.numbered
    assert all(torch.equal(data.graph[name], plain.graph[name]) for name in ("x", "y", "edge_index"))
    with pytest.raises(GraphTrustError, match="row 2 is empty"):
        load(nodes.replace("\n", "\n,\n", 1), edges, labels=labels, number_rows_from=1)
    with pytest.raises(GraphTrustError, match="a row for each of the 10 nodes"):
        load(nodes + "1,1\n2,2\n", edges, labels=labels, number_rows_from=1)


BARE, WORDS = "id,label\na,x\nb,y\nc,x\n", {"c": [0, 3, 3], "a": [], "b": [1]}
BAG = [[0, 0, 0, 0], [0, 1, 0, 0], [1, 0, 0, 1]]


@pytest.mark.parametrize("is_sparse", [False, True])
def test_feature_lists(is_sparse):
    data = load(BARE, "a,b\n", features=write("f.json", json.dumps(WORDS)), sparse=is_sparse)
    assert data.graph.x.is_sparse == is_sparse and data.graph.x.to_dense().tolist() == BAG
    assert "set index_width" in data.graph_wide[0]
    declared = load(BARE, "a,b\n", features="f.json", index_width=6, sparse=is_sparse)
    assert declared.num_features == 6 and not declared.graph_wide
    with pytest.raises(GraphTrustError, match="beyond the 3 features"):
        load(BARE, "a,b\n", features="f.json", index_width=3)
    cells = 'id,label,words\na,x,[]\nb,y,[1]\nc,x,"[0, 3]"\n'
    assert load(cells, "a,b\n", column_types={"words": "indices"}).graph.x.tolist() == BAG


def test_lists_that_may_be_values_are_not_taken_for_indices():
    features = write("f.json", json.dumps(dict(zip("abc", BAG, strict=True))))
    with pytest.raises(GraphTrustError, match="vector or indices"):
        load(BARE, "a,b\n", features=features)
    assert load(BARE, "a,b\n", features=features, column_types={"features": "vector"}).graph.x.tolist() == BAG
    for damaged in ('{"a": ["1", "2"], "b": ["3"], "c": []}', '{"a": [1, "n/a"], "b": [3], "c": [1, 2]}'):
        with pytest.raises(GraphTrustError, match="holds lists"):
            load(BARE, "a,b\n", features=write("f.json", damaged))
    with pytest.raises(GraphTrustError, match="has the key 'a' twice"):
        load(BARE, "a,b\n", features=write("f.json", '{"a": [1], "a": [2]}'))


def test_matrices():
    x = np.array(BAG) * 2.5
    np.save("x.npy", x)
    sparse.save_npz("x.npz", sparse.csr_matrix(x))
    for features in ("x.npy", "x.npz", x, sparse.coo_array(x)):
        data = load(BARE, "a,b\n", features=features)
        assert data.graph.x.tolist() == x.tolist() and not data.graph_wide
    np.save("x.npy", np.array([{}, {}, {}]))
    with pytest.raises(GraphTrustError, match="allow_pickle"):
        load(BARE, "a,b\n", features="x.npy")


def test_wide_bags_of_words_are_sparse_and_equal_to_dense_ones():
    nodes = "id,size,plan,bio,label\na,0,pro,cats and cats,x\nb,,free,dogs,y\nc,-3,,,x\n"
    options = {
        "column_types": {"bio": "text"},
        "text_width": 50_000,
        "missing_features": "flag",
        "unlisted_nodes": "add",
    }
    x, dense = (load(nodes, "from,to\na,b\nb,d\n", **options, sparse=choice).graph.x for choice in (None, False))
    assert (
        x.is_sparse
        and x.is_coalesced()
        and torch.equal(x.to_dense(), dense)
        and len(x.values()) == dense.count_nonzero()
    )


CONSTANT = text("id,age,score,label,country,year,member", ROWS, "NZ", 2024, 1)


def test_a_constant_column_is_no_feature(plain):
    data = load(CONSTANT, EDGES)
    assert data.graph.x.tolist() == [[*row, 1] for row in plain.graph.x.tolist()]
    assert data.notes["constant columns left out"] == "'country', 'year'"
    assert load(CONSTANT, EDGES, column_types={"year": "number"}).num_features == 4


@pytest.mark.parametrize("callback", [lambda: DifferentialPrivacy(2.0), lambda: ShardedUnlearning(num_shards=2)])
def test_under_a_guarantee_no_row_decides_that_a_column_is_constant(callback):
    options = {"class_names": ["gold", "basic"]}
    other, data = load(CONSTANT.replace("NZ,2024", "AU,1999", 1), EDGES, **options), tables(CONSTANT, EDGES, **options)
    make_trainer(callback(), epochs=1).fit(NodeClassifier(), data)
    assert data.schema == other.schema
    with pytest.raises(GraphTrustError, match="constant column"):
        make_trainer(callback()).fit(NodeClassifier(), load(CONSTANT, EDGES, **options))


@pytest.mark.parametrize("twin", ["Gold", "gold.", "ｇｏｌｄ"])
def test_labels_that_look_alike(plain, twin):
    nodes = NODES.replace("gold", twin, 1)
    with pytest.raises(GraphTrustError, match="differs from the label"):
        load(nodes, EDGES)
    assert_same_graph(load(nodes, EDGES, class_names=["basic", "gold"]), plain)


def test_records_are_read_as_a_whole_new_table_would_be(plain):
    changes, links = "label,id,score,age\nbasic,new,1,50\ngold,p1,0.25,99\n", "source,target\nnew,p3\np3,new\n"
    whole = load(NODES.replace("p1,21,0.25,basic", "p1,99,0.25,gold") + "new,50,1,basic\n", links)
    reader = TableDataModule(None, schema=plain.schema)
    records = reader.read_records(write("n.csv", changes), write("e.csv", links), known=plain.node_ids)
    assert (records.ids, records.new_ids, records.rows.tolist()) == (["new", "p1"], ["new"], [8, 1])
    assert records.given == {"x", "y"} and torch.equal(records.edge_index, whole.graph.edge_index)
    assert len(records.columns) == 5 and all(
        torch.equal(values, whole.graph[name][[8, 1]]) for name, values in records.columns.items()
    )
    assert set(named_edges(whole)) == {("new", "p3"), ("p3", "new")}
    relabelled = reader.read_records(write("n.csv", "id,label\np0,basic\n"), known=plain.node_ids)
    assert relabelled.given == {"y"} and relabelled.columns["y"].tolist() == [0]
    assert reader.read_records(edges=write("e.csv", "p0,p4\n"), known=plain.node_ids).edge_index.tolist() == [
        [0, 4],
        [4, 0],
    ]


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        ("id,label\nnew,gold\n", None, "lacks the column"),
        ("id,age\np0,3\n", None, "lacks the column.*'score'"),
        ("id,label\np0,silver\n", None, "not one of the classes"),
        ("id,tier\np0,gold\n", None, "none of the model's"),
        (None, "from,to\np0,ghost\n", "'ghost' is not in the node table"),
    ],
)
def test_doubtful_records_are_refused(plain, nodes, edges, message):
    with pytest.raises(GraphTrustError, match=message):
        plain.read_records(nodes and write("n.csv", nodes), edges and write("e.csv", edges), known=plain.node_ids)


def test_a_copy_of_the_labels_is_no_feature(plain):
    labels = write("labels.csv", NODES)
    with pytest.raises(GraphTrustError, match="named as the labels are"):
        load(NODES, EDGES, labels=labels)
    assert_same_graph(load(NODES, EDGES, labels=labels, ignore_columns="label"), plain)


def test_a_position_in_the_file_of_labels_never_means_a_feature_of_new_nodes():
    nodes = "a,1\nb,0\nc,1\n"
    schema = load(nodes, "a,b\n", labels=write("labels.csv", "a,0\nb,1\n"), label_column=1).schema
    assert load(nodes, "a,b\n", schema=schema, label_column=1).graph.y.tolist() == [-1, -1, -1]


def test_an_attribute_of_one_node_is_a_graph_wide_step():
    graph = network()
    assert not load(graph, None).graph_wide
    graph.nodes["p0"].update(diagnosis="rare")
    graph.nodes["p1"].update(diagnosis="rare")
    assert "only some nodes" in load(graph, None).graph_wide[0]
    assert not load(graph, None, feature_columns=["age", "diagnosis"]).graph_wide


def test_snapshots_keep_their_features_sparse():
    nodes = write("n.csv", "id,time,bio,label\na,1,cats,x\nb,1,dogs,y\nc,2,cats,x\n")
    options = {"nodes": nodes, "edges": write("e.csv", "a,b\n"), "test_from": 2, "column_types": {"bio": "text"}}
    x, dense = (EvolvingDataModule(**options, sparse=choice).graph.x for choice in (True, False))
    assert x.is_sparse and torch.equal(x.to_dense(), dense)


def test_a_file_of_labels_may_end_each_line_with_a_delimiter():
    Path("nodes.csv").write_text("id,size\na,1\nb,2\n")
    Path("edges.csv").write_text("source,target\na,b\n")
    Path("labels.csv").write_text("id,class,\nb,old,\na,young,\n")
    data = TableDataModule("nodes.csv", "edges.csv", labels="labels.csv")
    assert [data.class_names[label] for label in data.graph.y] == ["young", "old"]


def test_a_column_without_a_name_holds_the_labels_only_when_asked():
    Path("nodes.csv").write_text("id,size\na,1\nb,2\n")
    Path("edges.csv").write_text("source,target\na,b\n")
    Path("labels.csv").write_text("id,\nb,old\na,young\n")
    with pytest.raises(GraphTrustError, match="Set label_column"):
        TableDataModule("nodes.csv", "edges.csv", labels="labels.csv").load()
    data = TableDataModule("nodes.csv", "edges.csv", labels="labels.csv", label_column=1)
    assert [data.class_names[label] for label in data.graph.y] == ["young", "old"]
