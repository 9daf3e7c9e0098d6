import shutil

import networkx as nx
import numpy as np
import pytest
import torch
from collection import rings_and_stars, to_pyg, write_tu
from helpers import edge_set
from torch_geometric.data import Data, HeteroData
from torch_geometric.io import read_tu_data

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.data import GraphCollectionDataModule

PAIR = [to_pyg(nx.path_graph(3), y=torch.tensor([1])), to_pyg(nx.path_graph(2), y=torch.tensor([0]))]
TABLES = {"node_labels": [[7], [2], [7], [2], [2]], "node_attributes": [[0.5], [1.5], [-2], [0], [4]]}


def contents(datamodule):
    return [(g.graph_id, g.x.tolist(), edge_set(g.edge_index), g.y.tolist()) for g in datamodule.graphs]


@pytest.fixture
def toy(tmp_path):
    return write_tu(tmp_path / "toy", PAIR, **TABLES)


def test_a_tu_folder_gives_labels_then_attributes(toy):
    data = GraphCollectionDataModule(path=toy)
    assert contents(data) == [
        ("1", [[0, 1, 0.5], [1, 0, 1.5], [0, 1, -2]], {(0, 1), (1, 0), (1, 2), (2, 1)}, [1]),
        ("2", [[1, 0, 0], [1, 0, 4]], {(0, 1), (1, 0)}, [0]),
    ]
    assert (data.class_names, data.num_features, data.label_columns, data.featureless) == (["-1", "1"], 3, 2, False)
    assert data.schema["feature_names"] == ["label=2", "label=7", "attribute0"]


def test_declared_node_labels_fix_the_columns_and_are_not_graph_wide(toy):
    assert GraphCollectionDataModule(path=toy).graph_wide
    data = GraphCollectionDataModule(path=toy, node_labels=[[7, 9]], node_attributes=False)
    assert data.graphs[0].x.tolist() == [[1, 0], [0, 0], [1, 0]]
    assert not data.graph_wide
    assert list(data.notes.values()) == [3]


@pytest.mark.parametrize(
    "spell",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace(", ", "\t").encode(),
        lambda text: ("\n" + text.replace("\n", " \n  \n")).encode(),
        lambda text: text.replace(" ", "").strip().encode(),
    ],
)
def test_other_spellings_give_the_same_graphs(toy, spell):
    clean = contents(GraphCollectionDataModule(path=toy))
    for file in toy.iterdir():
        file.write_bytes(spell(file.read_text()))
    assert contents(GraphCollectionDataModule(path=toy)) == clean


def test_files_from_savetxt_read_alike_and_an_empty_edge_file_is_pointed_out(toy):
    clean = contents(GraphCollectionDataModule(path=toy))
    for file in toy.iterdir():
        np.savetxt(file, np.loadtxt(file, delimiter=","), delimiter=",")
    assert contents(GraphCollectionDataModule(path=toy)) == clean
    (toy / "TOY_A.txt").write_text("")
    with pytest.warns(UserWarning, match="no graph has an edge"):
        assert not GraphCollectionDataModule(path=toy).graphs[0].num_edges


def test_an_archive_and_interleaved_graphs_read_alike(toy, tmp_path):
    clean = contents(GraphCollectionDataModule(path=toy))
    (toy / "._TOY_graph_indicator.txt").write_bytes(b"\0\5")
    assert contents(GraphCollectionDataModule(path=shutil.make_archive("toy", "zip", tmp_path, "toy"))) == clean
    order = [0, 3, 1, 4, 2]
    tables = {name: [rows[row] for row in order] for name, rows in TABLES.items()}
    tables |= {"graph_indicator": [[1], [2], [1], [2], [1]], "A": [[2, 4], [1, 3], [3, 1], [4, 2], [3, 5], [5, 3]]}
    assert contents(GraphCollectionDataModule(path=write_tu(tmp_path / "mixed", PAIR, **tables))) == clean


@pytest.mark.parametrize(
    ("part", "text", "message"),
    [
        ("A", "1, 2\n3, 4\n", r"TOY_A.txt.*row 2: \[3, 4\] joins graph 1 to graph 2"),
        ("A", "0, 1\n", "not two nodes of 1 to 5"),
        ("A", "from, to\n1, 2\n", "line 1: 'from, to'"),
        ("A", "1, 2\n3\n", "line 2: '3' is not .* as many as in the first line"),
        ("graph_indicator", "1\n1\n1\n3\n3\n", "Graph 2 has no node"),
        ("graph_labels", "1\n", "has 1 rows, but there are 2 graphs"),
        ("graph_labels", "0.5\n1.5\n", "regression"),
        ("graph_labels", "1, 0\n0, 1\n", "multi-label"),
        ("node_attributes", "1\n2\nnan\n4\n5\n", r"row 3: \[nan\]"),
    ],
)
def test_a_faulty_file_is_named(toy, part, text, message):
    (toy / f"TOY_{part}.txt").write_text(text)
    with pytest.raises(GraphTrustError, match=message):
        GraphCollectionDataModule(path=toy).graphs  # noqa: B018


def test_edge_attributes_follow_their_edges(tmp_path):
    tables = {"A": [[4, 5], [1, 2], [2, 2], [1, 2]], "edge_attributes": [[4], [1], [2], [3]]}
    data = GraphCollectionDataModule(path=write_tu(tmp_path, PAIR, **tables), edge_weights=True, edge_features=True)
    assert [graph.edge_weight.tolist() for graph in data.graphs] == [[1, 1], [4, 4]]
    assert data.graphs[1].edge_attr.tolist() == [[4], [4]]
    assert data.notes == {"duplicate edges merged": 1, "self-loops dropped": 1, "one-way edges mirrored": 2}
    kept = GraphCollectionDataModule(path=tmp_path, directed=True, self_loops=True)
    assert kept.graphs[0].edge_index.tolist() == [[0, 1], [1, 1]]


def test_mirroring_one_edge_leaves_the_targets_of_the_graph_alone():
    """https://github.com/pyg-team/pytorch_geometric/issues/9912"""
    graphs = [
        Data(torch.ones(2, 1), torch.tensor([[0], [1]]), torch.ones(1, 3), torch.tensor([y]), cost=torch.tensor([2.5]))
        for y in (0, 1)
    ]
    batch = next(iter(GraphCollectionDataModule(graphs).predict_dataloader()))
    assert (batch.y.tolist(), batch.cost.tolist(), batch.edge_attr.shape) == ([0, 1], [2.5, 2.5], (4, 3))
    assert graphs[0].edge_index.tolist() == [[0], [1]]


def test_a_graphs_split_depends_on_its_id_alone():
    graphs = rings_and_stars(60)
    for number, graph in enumerate(graphs):
        graph.graph_id = f"00{number}"

    def splits(chosen):
        return {g.graph_id: name for name, part in GraphCollectionDataModule(chosen).splits.items() for g in part}

    whole = splits(graphs)
    assert set(whole.values()) == {"train", "val", "test"} and len(whole) == 60
    assert splits(graphs[::-2]).items() <= whole.items()


def test_text_labels_declared_splits_and_unlabelled_graphs():
    rows = [("toxic", "train"), ("safe", "test"), (None, "train")]
    data = GraphCollectionDataModule([to_pyg(nx.path_graph(2), y=y, split=split) for y, split in rows])
    assert (data.class_names, data.featureless, data.notes) == (["safe", "toxic"], True, {"unlabelled graphs": 1})
    assert [graph.graph_id for graph in data.train_dataloader().dataset] == ["0"]
    batch = next(iter(data.predict_dataloader()))
    assert (batch.y.tolist(), batch.graph_id, batch.x.tolist()) == ([1, 0, -1], ["0", "1", "2"], [[1]] * 6)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (HeteroData(), "heterogeneous"),
        (Data(torch.ones(2, 1), y=torch.tensor([0.5])), "Regression"),
        (Data(torch.ones(2, 1), y=torch.tensor([0, 1])), "Multi-label"),
        (Data(torch.ones(2, 1), edge_label_index=torch.ones(2, 1)), "link prediction"),
        (Data(torch.ones(0, 1)), "Graph 1 has no node"),
        (Data(torch.ones(2, 4)), "Graph 1 has 4 features"),
        (Data(torch.full((2, 1), torch.inf)), "`x` of graph 1 is NaN or infinite"),
        (Data(torch.ones(2, 1), torch.tensor([[0], [2]])), "graph 1 names row 2"),
        (Data(torch.ones(2, 1), graph_id=0), "'0' appears 2 times"),
        (Data(torch.ones(2, 1), pos=torch.ones(2, 3)), "has `pos`"),
    ],
)
def test_a_faulty_graph_is_named(graph, message):
    with pytest.raises(GraphTrustError, match=message):
        GraphCollectionDataModule([Data(torch.ones(1, 1)), graph]).graphs  # noqa: B018


@pytest.mark.parametrize(
    ("name", "count", "mean", "largest", "max_degree", "features"),
    [
        ("MUTAG", 188, 17.9, 28, 4, 7),
        ("PROTEINS", 1113, 39.1, 620, 25, 4),
        ("AIDS", 2000, 15.7, 95, 6, 42),
        ("IMDB-BINARY", 1000, 19.8, 136, 135, 1),
        ("NCI1", 4110, 29.9, 111, 4, 37),
        ("REDDIT-BINARY", 2000, 429.6, 3782, 3062, 1),
    ],
)
def test_the_named_sets_have_their_published_sizes(real_data, name, count, mean, largest, max_degree, features):
    data = GraphCollectionDataModule(name=name)
    sizes = [len(graph.x) for graph in data.graphs]
    assert (len(sizes), round(sum(sizes) / count, 1), max(sizes)) == (count, mean, largest)
    assert max(int(graph.edge_index[0].bincount(minlength=1).max()) for graph in data.graphs) == max_degree
    assert (data.num_features, data.num_classes, data.graph_wide) == (features, 2, [])


def test_mutag_agrees_with_pygs_reader(real_data, tmp_path):
    shutil.unpack_archive(real_data / "tu/MUTAG.zip", tmp_path)
    theirs = read_tu_data(str(tmp_path / "MUTAG"), "MUTAG")[0]
    graphs = GraphCollectionDataModule(name="MUTAG").graphs
    assert torch.equal(torch.cat([graph.x for graph in graphs]), theirs.x)
    assert torch.equal(torch.cat([graph.y for graph in graphs]), theirs.y)
    ours = [edge for graph in graphs for edge in sorted(graph.edge_index.T.tolist())]
    assert ours == theirs.edge_index.T.tolist()
