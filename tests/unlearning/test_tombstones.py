"""A tombstone hits its own node in every graph that is served, and no other."""

from unicodedata import normalize

import pytest
import torch
from helpers import fit, make_trainer, same_bits
from plain import Plain, loader, make_graph
from torch_geometric.data import HeteroData

from lightning_graphtrust import GraphTrustError, GraphTrustWarning
from lightning_graphtrust.callbacks import ShardedUnlearning
from lightning_graphtrust.data import GraphDataModule

COMPOSED, DECOMPOSED = (normalize(form, "zoë") for form in ("NFC", "NFD"))


def fitted(data):
    fit(Plain(), data, callback := ShardedUnlearning(num_shards=2), epochs=1)
    return callback


def served(callback, data):
    return make_trainer().predict(callback.ensemble, data)[0].ids


def rows(data, *dropped):
    return data.subgraph(~torch.isin(torch.arange(data.num_nodes), torch.tensor(dropped)))


@pytest.mark.parametrize("ids", [None, torch.arange(60)], ids=["numbered", "named"])
def test_rows_that_may_have_moved_are_refused(ids):
    source = make_graph(ids=False).update({"x": torch.rand(60, 8)})
    callback = fitted(source.clone().update({"node_id": ids}))
    callback.forget([5])
    later = rows(source, 5)
    assert served(callback, GraphDataModule(later)) == [str(row) for row in range(60) if row != 5]
    later.x[50, 0] += 1
    for data in (GraphDataModule(later), loader(later)):
        with pytest.raises(GraphTrustError, match="only row numbers"):
            served(callback, data)
    with pytest.raises(GraphTrustError, match="only row numbers"):  # Its loader yields a part of the graph.
        make_trainer().validate(callback.ensemble, GraphDataModule(later, inductive=True))
    with pytest.raises(GraphTrustError, match="only row numbers"):
        callback.ensemble.served_graph(GraphDataModule(later).graph)
    later.node_id = [str(row) for row in range(60) if row != 5]
    assert served(callback, loader(later)) == later.node_id


def test_a_part_of_a_renumbered_source_keeps_all_its_nodes():
    source = make_graph(ids=False).update({"x": torch.rand(60, 8)})
    callback = fitted(source)
    callback.forget([40])

    def scores(data):
        return make_trainer().validate(callback.ensemble, GraphDataModule(data, inductive=True), verbose=False)

    assert scores(rows(source, 40)) == scores(source) == scores(callback.graph)


def test_without_features_the_edges_tell_the_numbering():
    source = make_graph(ids=False).update({"x": torch.ones(60, 8)})
    degree = source.edge_index[0].bincount()
    node = int((degree != degree[-1]).nonzero()[0])
    callback = fitted(source)
    callback.forget([node])
    remaining = [str(row) for row in range(60) if row != node]
    assert served(callback, loader(source)) == served(callback, loader(rows(source, node))) == remaining
    refilled = source.subgraph(torch.tensor([*map(int, remaining), node]))  # One row went, and another came.
    assert served(callback, loader(refilled)) == [*remaining, "60"]


def test_given_ids_are_trusted_when_the_features_change():
    data = make_graph().update({"node_id": torch.arange(60)})
    callback = fitted(data)
    callback.forget([5], features=[6])
    data.x = torch.rand(60, 8)
    with pytest.warns(GraphTrustWarning, match="features of 1 node"):
        assert served(callback, loader(data)) == [str(row) for row in range(60) if row != 5]


@pytest.mark.parametrize(("stored", "other"), [(COMPOSED, DECOMPOSED), (DECOMPOSED, COMPOSED)], ids=["nfc", "nfd"])
@pytest.mark.parametrize("format_1", [False, True])
def test_ids_match_however_unicode_spells_them(monkeypatch, stored, other, format_1):
    def graph(name):
        return make_graph().update({"node_id": [name, *map(str, range(59))]})

    callback = fitted(graph(stored))
    with monkeypatch.context() as patch:
        if format_1:  # It tagged an id as it was spelled.
            for module in ("subjects", "store.graph"):
                patch.setattr(f"lightning_graphtrust.unlearning.{module}.id_key", str)
        receipt = callback.forget([stored if format_1 else other])
    assert receipt.shards_retrained and callback.forget([other]) == callback.forget([stored]) == receipt
    assert len(served(callback, loader(graph(other)))) == len(served(callback, loader(graph(stored)))) == 59
    assert callback.verify().replayed


def test_two_spellings_of_one_id_are_refused():
    with pytest.raises(GraphTrustError, match="Unicode"):
        fitted(make_graph().update({"node_id": [COMPOSED, DECOMPOSED, *map(str, range(58))]}))


def test_features_that_are_codes_of_another_type_of_node_are_cleared_too():
    def source():
        data = HeteroData(paper=make_graph(ids=False).to_dict(), author={"x": torch.arange(1, 11)[:, None]})
        data["paper", "cites", "paper"].edge_index = data["paper"].pop("edge_index")
        data["author", "writes", "paper"].edge_index = torch.stack([torch.arange(60) % 10, torch.arange(60)])
        return data

    class Codes(Plain):
        def forward(self, data):
            author, paper = data["writes"].edge_index
            x = data["paper"].x.index_add(0, paper, data["author"].x[author].expand(-1, 8) / 10)
            return super().forward(x, data["cites"].edge_index)

        def loss(self, batch, mask):
            return torch.nn.functional.cross_entropy(self(batch)[mask], batch["paper"].y[mask])

        def training_step(self, batch, batch_idx):
            return self.loss(batch, batch["paper"].train_mask)

    def sharded(data):
        fit(Codes(), data, callback := ShardedUnlearning(num_shards=2), epochs=2)
        return callback

    callback, remaining = sharded(source()), source()
    remaining["author"].x[7] = 0
    assert callback.forget(features=[("author", 7)]).shards_retrained
    assert same_bits(callback.ensemble, sharded(remaining).ensemble)
    with pytest.warns(GraphTrustWarning, match="features of 1 node"):
        assert callback.ensemble.served_graph(source()).nodes["author.x"][67] == 0
    callback.forget([("author", 2)])
    renumbered = source().subgraph({"author": torch.arange(10) != 2})
    assert [node for node in callback.ensemble.served_graph(renumbered).ids if "author" in node][1:3] == [
        "author:1",
        "author:3",
    ]
