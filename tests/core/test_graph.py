import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from plain import loader, make_graph
from torch_geometric.data import Data

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.core.graph import from_data, overwrite, to_batch
from lightning_graphtrust.core.graph.checks import check_graph
from lightning_graphtrust.core.graph.generate import lookalike
from lightning_graphtrust.core.hashing import graph_digest
from lightning_graphtrust.core.task import Task
from lightning_graphtrust.unlearning.codec import decode_graph, encode_graph


def rich_graph():
    data = make_graph(20)
    data.node_id = [f"user-{number}" for number in range(20)]
    data.age = torch.arange(20.0)
    data.strength = torch.arange(data.num_edges).float()
    data.edge_attr = torch.rand(data.num_edges, 2)
    data.num_classes, data.title = 3, "friends"
    return data


@given(st.lists(st.booleans(), min_size=20, max_size=20))
def test_subgraph_slices_every_attribute_as_pyg_does(keep):
    data, mask = rich_graph(), torch.tensor(keep)
    ours, theirs = from_data(next(iter(loader(data)))).subgraph(mask), data.subgraph(mask)
    assert ours.ids == [node for node, kept in zip(data.node_id, keep, strict=True) if kept]
    assert torch.equal(ours.edge_index, theirs.edge_index)
    for name in ("x", "y", "age", "train_mask", "strength", "edge_attr"):
        assert torch.equal((ours.nodes | ours.edges)[name], theirs[name])
    assert ours.constants == {"num_classes": 3, "title": "friends"}


def test_kinds_survive_a_cut_with_as_many_edges_as_nodes():
    graph = from_data(rich_graph()).keep_edges(torch.arange(20))
    again = from_data(to_batch(graph))
    assert "age" in again.nodes and "strength" in again.edges


def test_overwrite_is_undone():
    batch = next(iter(loader(rich_graph())))
    before = graph_digest(from_data(batch))
    undo = overwrite(batch, from_data(batch).subgraph(torch.arange(3)))
    assert batch.num_nodes == len(batch.batch) == len(batch.node_id) == 3
    undo()
    assert graph_digest(from_data(batch)) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": None}, "needs node features"),
        ({"edge_index": torch.tensor([[3, 7, 9], [4, 3, 72]])}, "names row 72"),
        ({"edge_index": torch.zeros(2, 3)}, "int64"),
        ({"x": torch.full((60, 2), torch.nan)}, "NaN or infinite for node 100"),
        ({"y": torch.zeros(5, dtype=torch.long)}, "`y` has 5 rows"),
        ({"node_id": torch.zeros(60, dtype=torch.long)}, "appears 60 times"),
        ({"node_id": torch.arange(60.0)}, "floats corrupt"),
        ({"class_weight": torch.ones(3)}, "cannot be cut"),
        ({"train_index": torch.arange(60)}, "cannot be cut"),
    ],
)
def test_bad_graphs_are_refused(change, message):
    with pytest.raises(GraphTrustError, match=message):
        check_graph(from_data(Data(**make_graph().to_dict() | change)))


def test_an_ambiguous_attribute_is_not_guessed():
    data = Data(x=torch.ones(2, 1), edge_index=torch.tensor([[0, 1], [1, 0]]), score=torch.ones(2))
    with pytest.raises(GraphTrustError, match="node_score"):
        from_data(data)


def test_a_lookalike_takes_no_values_from_the_real_graph():
    task = Task("node", "multiclass", 3)
    first, second = (lookalike(from_data(make_graph(n, seed=n)), [3, 4], task) for n in (30, 50))
    assert graph_digest(first) == graph_digest(second)


def test_a_stored_graph_comes_back_bit_for_bit():
    data = rich_graph()
    data.x = torch.zeros(20, 500).index_fill(1, torch.tensor([3]), -0.0).index_fill(1, torch.tensor([7]), 0.1)
    graph = from_data(data)
    content = encode_graph(graph)
    assert graph_digest(decode_graph(content)) == graph_digest(graph)
    assert len(content) < data.x.numel()
