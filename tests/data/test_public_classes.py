"""What a DataModule says about its classes, once hidden, does not depend on any training record."""

import pytest
import torch
from table_files import load
from torch_geometric.data import Data

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.data import GraphCollectionDataModule, GraphDataModule


def table(first, **options):
    rows = f"id,label,part\na,{first},train\nb,10,train\nc,10,val\nd,2,test\n"
    return load(rows, "a,b\n", split_column="part", **options)


@pytest.mark.parametrize("rare", ["5", "rare"])
def test_a_table_with_a_rare_training_label_looks_like_one_without(rare):
    data, without = table(rare), table("")
    assert data.training_only_classes == [rare]
    assert data.hide_training_classes() and not without.hide_training_classes() and not data.training_only_classes
    assert data.class_names == without.class_names == ["2", "10"] and data.schema == without.schema
    assert data.graph.y.tolist() == without.graph.y.tolist() == [-1, 1, 1, 0]


def test_declared_classes_stay_and_a_width_that_tells_is_refused():
    declared = table("rare", class_names=["2", "10", "rare"])
    assert not declared.hide_training_classes() and declared.graph.y.tolist() == [2, 1, 1, 0]
    with pytest.raises(GraphTrustError, match="Declare all classes"):
        table("rare").hide_training_classes(width=3)


@pytest.mark.parametrize(("width", "y"), [(None, [-1, 1, 0, 2]), (5, [4, 1, 0, 2])])
def test_class_numbers_keep_their_meaning(width, y):
    train = torch.tensor([True, True, False, False])
    graph = Data(
        torch.ones(4, 1), torch.tensor([[0], [1]]), y=torch.tensor([4, 1, 0, 2]), train_mask=train, test_mask=~train
    )
    data = GraphDataModule(graph)
    data.hide_training_classes(width)
    assert data.graph.y.tolist() == y and data.num_classes == (width or 3)


def test_a_collection():
    listed = [("rare", "train"), ("x", "train"), ("x", "val"), ("y", "test")]
    graphs = [Data(torch.full((1, 1), float(i)), y=y, split=part) for i, (y, part) in enumerate(listed)]
    data = GraphCollectionDataModule(graphs)
    assert data.hide_training_classes() and data.class_names == ["x", "y"]
    assert [int(graph.y) for graph in data.graphs] == [-1, 0, 0, 1] and len(data.splits["train"]) == 1
