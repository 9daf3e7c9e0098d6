"""After any additions, corrections and deletions, the model must be what a fit on the resulting data gives."""

import random
import shutil
import struct
from functools import partial
from itertools import count
from pathlib import Path

import pytest
import torch
from helpers import DDP, fit, make_trainer, on_two_ranks, same_bits
from killing import files, killed
from plain import Plain, loader, make_graph
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

from lightning_graphtrust import GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import DifferentialPrivacy, ShardedUnlearning
from lightning_graphtrust.core.hashing import digest
from lightning_graphtrust.data import GraphDataModule

MODELS = {
    "shards": (Plain, {"num_shards": 3}),
    "mixup": (Plain, {"num_shards": 2, "repair": "mixup"}),
    "ridge": (partial(NodeClassifier, 8, 3, "ridge"), {}),
    "ridge on words": (partial(NodeClassifier, 150, 3, "ridge"), {}),
}


def fitted(data, model="shards", store=None, **settings):
    make, arguments = MODELS[model]
    callback = ShardedUnlearning(store, **arguments | settings)
    make_trainer(callback, epochs=2).fit(make(), GraphDataModule(data, inductive=True))
    return callback


class Book:
    """The data as plain records, kept by hand."""

    def __init__(self, seed, width):
        self.random, self.width, self.names = random.Random(seed), width, (f"n{number}" for number in count())
        self.nodes = {next(self.names): self.record() for _ in range(50)}
        self.edges = {self.pair() for _ in range(120)}

    def record(self):
        x = [self.random.random() * (self.random.random() < 6 / self.width) for _ in range(self.width)]
        return x, self.random.randrange(-1, 3), self.random.choice(["train", "train", "val", "test"])

    def pair(self):
        return tuple(sorted(self.random.sample(sorted(self.nodes), 2)))

    def data(self, ids, edges=()):
        x, y, split = zip(*(self.nodes[node] for node in ids), strict=True)
        ends = [[ids.index(u), ids.index(v)] for pair in edges for u, v in (pair, pair[::-1])]
        masks = {f"{name}_mask": torch.tensor([each == name for each in split]) for name in ("train", "val", "test")}
        edge_index = torch.tensor(ends, dtype=torch.long).view(-1, 2).T
        return Data(torch.tensor(x), edge_index, y=torch.tensor(y), node_id=ids, **masks)

    def whole(self):
        return self.data(self.random.sample(sorted(self.nodes), len(self.nodes)), sorted(self.edges))


@pytest.mark.filterwarnings("ignore::lightning_graphtrust.GraphTrustWarning")
@pytest.mark.parametrize(("seed", "model"), list(enumerate(MODELS)))
def test_random_changes_leave_the_bits_of_a_fresh_fit(seed, model):
    book = Book(seed, 150 if "words" in model else 8)
    callback, choose = fitted(book.whole(), model), book.random
    blanked, cut = set(), set()
    for step in range(4):
        changed = choose.sample(sorted(book.nodes.keys() - blanked), 2) + [next(book.names) for _ in range(2)]
        book.nodes |= {node: book.record() for node in changed}
        edges = {book.pair() for _ in range(8)} - book.edges - cut
        book.edges |= edges
        receipt = callback.update(book.whole()) if step % 2 else callback.update(book.data(changed), edges)
        counts = [receipt.details[name] for name in ("nodes_added", "nodes_corrected", "edges_added")]
        assert receipt.kind == "update" and counts == [2, 2, 2 * len(edges)]

        (node, blank), edge = choose.sample(sorted(book.nodes), 2), choose.choice(sorted(book.edges))
        callback.forget([node], [edge], [blank])
        del book.nodes[node]
        book.nodes[blank] = ([0.0] * book.width, *book.nodes[blank][1:])
        book.edges = {pair for pair in book.edges if node not in pair and pair != edge}
        blanked.add(blank), cut.add(edge)
    assert same_bits(callback.ensemble, fitted(book.whole(), model).ensemble)
    assert callback.verify().replayed and callback.result.requests == 8


def test_only_the_shards_that_change_are_retrained_as_the_dry_run_says():
    callback = fitted(make_graph(), store="store")
    before, correction = files("store"), Data(y=torch.tensor([0, 2]), node_id=torch.tensor([101, 159]))
    preview = callback.update(correction, dry_run=True)
    assert preview.shards == (callback.assignment["101"],) and files("store") == before
    receipt = callback.update(correction)
    assert (receipt.shards_retrained, receipt.details) == preview and receipt.details["nodes_corrected"] == 1
    assert torch.equal(callback.graph.x, make_graph().x) and callback.graph.y[1] == 0
    assert callback.update(correction).shards_retrained == ()


def test_forgotten_data_stays_out_until_its_features_are_restored():
    data, callback = make_graph(), fitted(make_graph())
    edge = data.node_id[data.edge_index[:, -1]].tolist()
    callback.forget([101, 777], [edge], [102], record_unknown=True)
    before = callback.graph
    data.node_id[1] = 777
    receipt = callback.update(data, [(101, 103)])
    assert [receipt.details[f"forgotten_{kind}_left_out"] for kind in ("nodes", "features")] == [2, 1]
    assert receipt.shards_retrained == () and torch.equal(callback.graph.edge_index, before.edge_index)
    assert not callback.graph.x[1].any()
    callback.update(data, restore_features=[102])
    assert torch.equal(callback.graph.x[1], data.x[2]) and callback.verify().replayed
    assert torch.equal(callback.ensemble.served_graph(data).x, callback.graph.x)
    assert callback.forget(features=[102]).number == 4 and not callback.graph.x[1].any()


@pytest.mark.parametrize("model", ["shards", "ridge"])
def test_a_corrected_value_leaves_no_byte(model):
    def found():
        return any(struct.pack("<f", 1234.567) in content for content in files("run").values())

    data = make_graph()
    data.x[0, 0] = 1234.567
    callback = fitted(data, model, "run/store")
    assert found()
    callback.update(Data(torch.ones(1, 8), node_id=[100]))
    assert not found()


@pytest.mark.parametrize("model", ["shards", "ridge"])
def test_receipts_say_so_while_a_class_is_left_only_by_forgotten_nodes(model):
    data = make_graph()
    data.y = torch.where(data.node_id == 159, 2, data.y % 2)
    callback = fitted(data, model)
    receipts = [callback.forget([node]) for node in (101, 159, 102)]
    receipts.append(callback.update(Data(y=torch.tensor([2]), node_id=[158])))
    assert [each.guarantee for each in receipts] == ["unconditional", "conditional", "conditional", "unconditional"]
    assert "list of classes" in receipts[2].statement


def test_two_processes_update_and_prove_together():
    def job():
        callback = ShardedUnlearning("store")
        make_trainer(callback, **DDP).fit(NodeClassifier(150, 3, "ridge"), GraphDataModule(data, inductive=True))
        callback.update(Data(y=torch.tensor([0]), node_id=[101]))
        return callback.prove(101)["receipt"], digest(callback.ensemble.state_dict())

    data = make_graph(features=150)
    found = on_two_ranks(job)
    data.y[1] = 0
    assert found == [(1, digest(fitted(data, "ridge on words").ensemble.state_dict()))] * 2


def test_a_process_killed_at_any_step_of_an_update_loses_nothing():
    data = make_graph(features=150)
    callback = fitted(data, "ridge on words", "run/store")
    callback.forget([105])
    update = {"data": Data(torch.ones(2, 150), y=torch.tensor([0, 0]), node_id=[101, 900]), "edges": [(900, 102)]}
    shutil.copytree("run", "original")
    callback.update(**update)
    completed = 0
    for step in count():
        shutil.copytree("original", f"copy{step}")
        opened = partial(ShardedUnlearning.open, f"copy{step}/store", NodeClassifier(arch="ridge"))
        if not killed(partial(opened().update, **update), step):
            break
        if opened().result.requests == 1:  # It had not been written down whole.
            assert not completed and files(f"copy{step}") == files("original")
        else:
            completed += 1
            assert files(f"copy{step}/store/objects") == files("run/store/objects")
            assert files(f"copy{step}").keys() == files("run").keys()
    assert completed > 10 and opened().verify().receipts == 2


@pytest.mark.parametrize(
    ("update", "message"),
    [
        ({}, "empty"),
        ({"data": Data(torch.ones(1, 8))}, "node_id"),
        ({"data": Data(y=torch.tensor([1]), node_id=[900])}, "must give its `x`"),
        ({"data": Data(torch.ones(1, 7), node_id=[900])}, r"rows of shape \[8\]"),
        ({"data": Data(torch.full((1, 8), torch.nan), node_id=[900])}, "NaN"),
        ({"data": Data(y=torch.tensor([3]), node_id=[100])}, "A new class"),
        ({"data": Data(y=torch.tensor([0.5]), node_id=[100])}, "cannot hold"),
        ({"data": Data(node_age=torch.ones(1), node_id=[100])}, "no attribute `node_age`"),
        ({"edges": [(100, 900)]}, "neither stored nor"),
        ({"edges": [(100, 101)], "restore_features": [100]}, "cannot be restored"),
    ],
)
def test_a_bad_update_changes_nothing(update, message):
    callback = fitted(make_graph(), store="store", num_shards=1)
    before = files("store")
    with pytest.raises(GraphTrustError, match=message):
        callback.update(**update)
    assert files("store") == before


def test_an_update_that_cannot_be_trained_on_is_undone(monkeypatch):
    callback = fitted(make_graph(), store="store")
    before, ensemble = files("store"), callback.ensemble
    monkeypatch.setattr(Plain, "training_step", lambda *_: 1 / 0)
    with pytest.raises(GraphTrustError, match="as it was"):
        callback.update(Data(torch.ones(1, 8), y=torch.tensor([0]), node_id=["new"]))
    assert files("store") == before and ensemble(torch.ones(2, 8), torch.tensor([[0], [1]])).shape == (2, 3)


def test_a_new_snapshot_with_weighted_edges_and_an_assignment_by_hand():
    def snapshots(*seeds):
        return [
            make_graph(seed=seed).update({"edge_weight": torch.full((make_graph(seed=seed).num_edges,), 0.5)})
            for seed in seeds
        ]

    def sharded(graphs):
        callback = ShardedUnlearning(num_shards=2).with_assignment({node: node % 2 for node in range(100, 160)})
        make_trainer(callback, epochs=2).fit(Plain(), DataLoader(graphs))
        return callback

    callback, [new] = sharded(snapshots(0, 1)), snapshots(2)
    with pytest.raises(GraphTrustError, match="its `snapshot`"):
        callback.update(new)
    receipt = callback.update(new.update({"snapshot": torch.full((60,), 2)}))
    assert receipt.guarantee == "conditional" and same_bits(callback.ensemble, sharded(snapshots(0, 1, 2)).ensemble)


def test_under_privacy_an_update_is_charged_and_is_refused_at_the_cap():
    privacy, callback = DifferentialPrivacy(2.0, max_epsilon=3.3), ShardedUnlearning("store", 1)
    fit(Plain(), make_graph(), privacy, callback)
    callback.update(Data(y=torch.tensor([0]), node_id=[159]))  # A test node.
    assert privacy.result.steps == 3
    assert callback.update(Data(y=torch.tensor([0]), node_id=[101])).guarantee == "retrained, not replayable"
    assert privacy.result.steps == 6 and privacy.result.epsilon > 2.5
    before = files("store")
    for node, trains in ((101, False), (159, True)):
        with pytest.raises(GraphTrustError, match="into or out of the training nodes"):
            callback.update(Data(train_mask=torch.tensor([trains]), node_id=[node]))
    with pytest.raises(GraphTrustError, match="max_epsilon"):
        callback.update(Data(torch.ones(1, 8), y=torch.tensor([0]), node_id=[900]))
    assert files("store") == before and callback.result.active_shards == 1


@pytest.mark.filterwarnings("ignore::lightning_graphtrust.GraphTrustWarning")
@pytest.mark.parametrize("model", ["shards", "ridge"])
def test_a_new_fit_takes_over_the_deletions(model):
    first = fitted(make_graph(), model, "first")
    last = first.forget([101, 165], features=[102], record_unknown=True)
    later = make_graph(70)
    second = fitted(later, model, "second", forgotten_in="first")
    later.x[2] = 0
    remaining = later.subgraph((later.node_id != 101) & (later.node_id != 165))
    assert same_bits(second.ensemble, fitted(remaining, model).ensemble)
    [receipt] = second.result.receipts
    assert (receipt.kind, receipt.previous, receipt.subjects) == ("refit", last.signature, last.subjects)
    assert second.forget([101]) == receipt and second.forget([103]).number == second.verify().receipts == 2
    assert len(make_trainer().predict(second.ensemble, loader(make_graph(70)))[0].ids) == 67
    assert second.result.store_id != first.result.store_id and not Path("second/journal.json").exists()


def test_a_new_fit_brings_back_no_value_that_was_corrected_or_restored_over():
    def source():
        return make_graph(features=150).update({"edge_weight": torch.ones(make_graph(features=150).num_edges)})

    refit = partial(fitted, model="ridge on words")
    first = refit(source(), store="first")
    first.forget(features=[102])
    first.update(Data(torch.ones(2, 150), node_id=[102, 900]), restore_features=[102])
    with pytest.raises(GraphTrustError, match="for '102' this data has other values"):
        refit(source(), forgotten_in="first")
    mended = source()
    mended.x[2] = 1
    second = refit(mended, store="second", forgotten_in="first", source_is_corrected=True)  # Without node 900.
    with pytest.raises(GraphTrustError, match="'102'"):
        refit(source(), forgotten_in="second")
    second.update(edges=[mended.node_id[mended.edge_index[:, 0]]], edge_attributes={"edge_weight": [0.5]})
    with pytest.raises(GraphTrustError, match="'100'"):
        refit(mended, forgotten_in="second")
    assert refit(mended, forgotten_in="second", source_is_corrected=True).verify().receipts == 1


@pytest.mark.parametrize(("name", "value"), [("seen_at", 1_700_000_001), ("train_mask", False)])
def test_a_new_fit_reverts_no_corrected_column(name, value):
    source = make_graph().update({"seen_at": torch.full((60,), 1_700_000_000)})
    fitted(source, "ridge", "first").update(Data(node_id=[100], **{name: torch.tensor([value])}))
    with pytest.raises(GraphTrustError, match="for '100' this data has other values"):
        fitted(source, "ridge", forgotten_in="first")
    source[name][0] = value
    assert fitted(source, "ridge", forgotten_in="first").graph[name][0] == value


def test_a_new_fit_loses_no_node_or_edge_that_an_update_added():
    refit = partial(fitted, model="ridge", forgotten_in="first")
    first = fitted(make_graph(), "ridge", "first")
    first.update(Data(torch.ones(2, 8), node_id=[7, 8]))
    first.forget([8])
    without_edge = first.graph.clone()
    assert refit(first.graph.subgraph(first.graph.node_id != 103)).graph.num_nodes == 60  # One of the first fit.
    first.update(edges=[(101, 141)])
    with pytest.raises(GraphTrustError, match=r"lacks 1 that may be such, like '7'.*source_is_corrected"):
        refit(make_graph())
    with pytest.raises(GraphTrustError, match=r"lacks 2 of its edges, such as \('101', '141'\).*source_is_corrected"):
        refit(without_edge)
    with pytest.raises(GraphTrustError, match="of its edges"):  # A later fit could bring it back without the edge.
        refit(first.graph.subgraph(first.graph.node_id != 101))
    assert refit(make_graph(), source_is_corrected=True).graph.num_nodes == 60
    refit(first.graph, store="second")
    with pytest.raises(GraphTrustError, match="like '7'"):
        refit(make_graph(), forgotten_in="second")
    with pytest.raises(GraphTrustError, match="lacks 2 of its edges"):
        refit(without_edge, forgotten_in="second")


def test_a_corrected_node_that_one_fit_left_out_does_not_return_to_the_next_uncorrected():
    source = make_graph()
    fitted(source, "ridge", "first").update(Data(torch.ones(1, 8), node_id=[100]))
    fitted(source.subgraph(torch.arange(1, 60)), "ridge", "second", forgotten_in="first")
    with pytest.raises(GraphTrustError, match="'100'"):
        fitted(source, "ridge", forgotten_in="second")


def test_a_correction_too_small_for_float32_is_not_reverted():
    source = make_graph()
    source.edge_time = torch.full((source.num_edges,), 1_700_000_000)
    pair = source.node_id[source.edge_index[:, 0]]
    fitted(source, "ridge", "first").update(edges=[pair], edge_attributes={"edge_time": [1_700_000_001]})
    with pytest.raises(GraphTrustError, match="has other values"):
        fitted(source, "ridge", forgotten_in="first")
    rest = source.subgraph(source.node_id != pair[0])
    fitted(rest, "ridge", "second", forgotten_in="first", source_is_corrected=True)
    fitted(source.clone().update({"edge_time": None}), "ridge", "without times", forgotten_in="first")
    for earlier in ("second", "without times"):
        with pytest.raises(GraphTrustError, match="has other values"):
            fitted(source, "ridge", forgotten_in=earlier)


def test_a_new_fit_waits_for_an_update_that_was_cut_off():
    first = fitted(make_graph(), "ridge", "first")
    for step in count():
        assert killed(partial(first.update, Data(torch.ones(1, 8), node_id=[100])), step)
        if Path("first/journal.json").exists():
            break
    with pytest.raises(GraphTrustError, match="was cut off"):
        fitted(make_graph(), "ridge", forgotten_in="first")


def test_an_update_leaves_no_node_both_in_training_and_held_out():
    with pytest.raises(GraphTrustError, match="'100' in train_mask and in val_mask or test_mask"):
        fitted(make_graph(), "ridge").update(Data(node_id=[100], test_mask=torch.tensor([True])))


def test_an_open_store_follows_a_link_to_its_new_target():
    Path("old").mkdir()
    Path("runs").symlink_to("old")
    callback = fitted(make_graph(), "ridge", "runs/store")
    shutil.copytree("old", "new")
    Path("runs").unlink()
    Path("runs").symlink_to("new")
    callback.forget(nodes=[int(make_graph().node_id[3])])
    assert [len(list(Path(disk).glob("store/receipts/*.json"))) for disk in ("old", "new")] == [0, 1]
