"""Every task and every form of data forgets exactly: the ensemble is that of a fresh fit on what remains."""

import pytest
import torch
from helpers import same_bits
from idioms import IDIOMS, Hetero, OneHop, Seeds, graph, molecules, papers_and_authors
from torch.utils.data import Subset
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader, NodeLoader
from torch_geometric.nn import GCNConv, HeteroConv, SAGEConv

from lightning_graphtrust import GraphClassifier, GraphTrustError
from lightning_graphtrust.callbacks import DifferentialPrivacy, ShardedUnlearning
from lightning_graphtrust.core.graph import from_data, to_data
from lightning_graphtrust.data import GraphCollectionDataModule
from lightning_graphtrust.integration.packages import package_of

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


def trainer_for(module, *callbacks):
    return package_of(module).Trainer(max_epochs=2, callbacks=list(callbacks), accelerator="cpu", **QUIET)


def sharded(module, data, *others, store=None, num_shards=2, **arguments):
    callback = ShardedUnlearning(store, num_shards, **arguments)
    trainer_for(module, callback, *others).fit(module, data)
    return callback


def project(name):
    """The same data each time, and the training loader's items."""
    torch.manual_seed(0)
    module, data = IDIOMS[name]()
    loader = data[0] if isinstance(data, tuple) else data.train_dataloader()
    return module, list(loader.dataset)


def without(data, node):
    whole = from_data(data)
    return to_data(whole.subgraph(whole.tensor("node_id") != node))


@pytest.mark.parametrize(
    "name",
    [
        "`import pytorch_lightning`",
        "One logit, with BCE",
        "Labels of shape `[nodes, 1]`, numbered from 1",
        "Node regression",
        "Multi-label nodes",
        "Splits as `train_idx`",
        "`adj_t`",
        "Sparse features",
    ],
)
def test_a_node(name):
    module, [data] = project(name)
    sharded(module, DataLoader([data]), store="store")
    callback = ShardedUnlearning.open("store", project(name)[0])
    assert len(callback.forget([107]).shards_retrained) == 1
    assert same_bits(callback.ensemble, sharded(project(name)[0], DataLoader([without(data, 107)])).ensemble)
    [served] = trainer_for(module).predict(callback.ensemble, DataLoader([data]))
    assert len(served.ids) == 119 and "107" not in served.ids


def test_a_node_behind_a_sampler():
    def fitted(data):
        return sharded(Seeds(), NodeLoader(data, OneHop(data), data.train_mask, batch_size=16))

    data = graph()
    callback = fitted(data)
    callback.forget([107])
    assert same_bits(callback.ensemble, fitted(without(data, 107)).ensemble)


@pytest.mark.parametrize("name", ["Node regression", "Multi-label nodes", "One logit, with BCE"])
def test_the_ensemble_is_the_mean_that_suits_the_task(name):
    module, [data] = project(name)
    ensemble = sharded(module, DataLoader([data])).ensemble
    outputs = torch.stack([member(data.x, data.edge_index) for member in ensemble.members.values()])
    scores = ensemble(data.x, data.edge_index)
    if name == "Node regression":
        torch.testing.assert_close(scores, outputs.mean(0))
    else:
        shares = scores.sigmoid() if name == "Multi-label nodes" else scores[:, 1:].exp()
        torch.testing.assert_close(shares, outputs.sigmoid().mean(0))


@pytest.mark.parametrize("name", ["Graph classification", "Graph regression on one column of `y`"])
def test_a_graph(name):
    module, graphs = project(name)
    sharded(module, DataLoader(graphs, 8), store="store")
    callback = ShardedUnlearning.open("store", project(name)[0])
    assert len(callback.forget(graphs=["m3"]).shards_retrained) == 1
    remaining = [each for each in reversed(graphs) if each.graph_id != "m3"]
    assert same_bits(callback.ensemble, sharded(project(name)[0], DataLoader(remaining, 8)).ensemble)
    assert callback.verify().replayed and callback.result.edges_kept == 1
    served = trainer_for(module).predict(callback.ensemble, DataLoader(graphs[2:5]))
    assert [each.ids for each in served] == [["m2"], [], ["m4"]]
    batch = Batch.from_data_list(graphs[:3])
    torch.testing.assert_close(callback.ensemble(batch), callback.ensemble(batch.x, batch.edge_index, batch.batch))


def test_a_graph_without_an_id_is_known_by_its_index_in_the_data_set():
    graphs = project("Graph classification")[1]
    for each in graphs:
        each.name = each.pop("graph_id")
    callback = sharded(project("Graph classification")[0], DataLoader(Subset(graphs, range(43, 13, -1)), 8))
    callback.forget(graphs=[20])
    assert set(callback.graph.name) == {f"m{number}" for number in range(14, 44)} - {"m20"}


def test_only_made_up_row_numbers_are_taken_away():
    data = papers_and_authors()
    data["author"].n_id = torch.arange(30)
    assert sharded(typed(), DataLoader([data])).graph["author"].n_id.tolist() == list(range(30))
    data = graph()
    callback = sharded(Seeds(), NodeLoader(data, OneHop(data), data.train_mask, batch_size=16))
    edited = callback.graph.clone()
    edited.x[0] += 1
    assert "n_id" not in edited and callback.update(edited).details["nodes_corrected"] == 1


def test_row_numbers_and_tables_of_nodes_are_refused():
    class Embeds(Seeds):
        def scores(self, batch):
            return self(batch.x + batch.n_id[:, None], batch.edge_index)

    data = graph()
    with pytest.raises(GraphTrustError, match="n_id"):
        sharded(Embeds(), NodeLoader(data, OneHop(data), data.train_mask, batch_size=16))
    module, data = typed(), papers_and_authors()
    module.register_buffer("authors", data["author"].x.clone())
    with pytest.raises(GraphTrustError, match="`authors`"):
        sharded(module, DataLoader([data]), independent_weights=True)


@pytest.mark.filterwarnings("ignore:Each private shard")
def test_private_shards_name_the_protected_type_and_reopen_without_their_batch_norm():
    def make():
        module = typed()
        module.norm = torch.nn.BatchNorm1d(3)
        return module

    data = papers_and_authors()
    data["paper"].node_id = torch.arange(120) + 100
    privacy = DifferentialPrivacy(noise_multiplier=4.0, max_epsilon=10, replace_batch_norm=True)
    sharded(make(), DataLoader([data]), privacy, store="store")
    reopened = ShardedUnlearning.open("store", make())
    assert len(reopened.forget(["paper:107"]).shards_retrained) == 1
    assert "type 'paper'" in reopened.privacy_result.statement


@pytest.mark.parametrize("arch", ["gin", "adoge"])
def test_our_own_graph_classifier(arch):
    def fitted(graphs, store=None):
        data = GraphCollectionDataModule(graphs, batch_size=8)
        return sharded(GraphClassifier(arch=arch, hidden_channels=4), data, store=store), data

    graphs = [each for part in molecules(lambda kind: torch.tensor([kind])) for each in part]
    _, data = fitted(graphs, "store")
    callback = ShardedUnlearning.open("store", GraphClassifier(arch=arch, hidden_channels=4))
    gone = [data.splits[split][0].graph_id for split in ("train", "test")]
    assert callback.membership_score(3).held_out == len(data.splits["test"])
    assert callback.forget(graphs=gone[1:]).shards_retrained == ()
    callback.forget(graphs=gone)
    assert same_bits(callback.ensemble, fitted([each for each in graphs if each.graph_id not in gone])[0].ensemble)


@pytest.mark.filterwarnings("ignore:Each private shard")
def test_private_shards_of_graphs_train_even_when_empty():
    module, graphs = project("Graph classification")
    privacy = DifferentialPrivacy(noise_multiplier=4.0, max_epsilon=10)
    callback = sharded(module, DataLoader(graphs[:2], 8), privacy, num_shards=3)
    spent = privacy.result
    assert 0 in callback.result.shard_sizes and len(callback.ensemble.members) == 3 and spent.unit == "graph"
    callback.forget(graphs=["m0"])
    assert privacy.result.epsilon > spent.epsilon
    assert len(trainer_for(module).predict(callback.ensemble, DataLoader(graphs[:5], 5))[0].ids) == 4


def typed():
    module = Hetero()
    module.conv = HeteroConv(
        {
            ("author", "writes", "paper"): SAGEConv((4, 6), 3),
            ("paper", "cites", "paper"): GCNConv(6, 3),
            ("paper", "rev_writes", "author"): SAGEConv((6, 4), 3),
        }
    )
    return module


def test_nodes_of_any_type():
    data = papers_and_authors()
    data["paper"].node_id, data["author"].node_id = torch.arange(120) + 100, torch.arange(30) + 500
    callback = sharded(typed(), DataLoader([data]), num_shards=3)
    papers = {callback.assignment[f"paper:{100 + row}"] for row in range(7, 72, 30)}  # Author 7's training papers.
    assert set(callback.forget([("author", 507)]).shards_retrained) == papers
    assert callback.forget(["paper:219"]).shards_retrained == ()
    callback.forget(["paper:103"], edges=[("author:501", "paper:101")])

    data = data.subgraph({"author": torch.arange(30) != 7, "paper": (torch.arange(120) - 3) % 116 != 0})
    for kind in (("author", "writes", "paper"), ("paper", "rev_writes", "author")):
        data[kind].edge_index = data[kind].edge_index[:, (data[kind].edge_index != 1).any(0)]
    assert same_bits(callback.ensemble, sharded(typed(), DataLoader([data]), num_shards=3).ensemble)
    assert callback.verify().replayed
    scores = callback.ensemble(data.x_dict, data.edge_index_dict)
    assert scores.shape == (118, 3) and torch.equal(scores, callback.ensemble(data))
    [served] = trainer_for(typed()).predict(callback.ensemble, DataLoader([data]))
    assert served.ids == [f"paper:{node}" for node in data["paper"].node_id.tolist()] and len(served.label) == 118


def test_the_nodes_and_edges_of_link_prediction():
    module, [data] = project("Link prediction")
    callback = sharded(module, DataLoader([data]))
    shard = torch.tensor([callback.assignment[str(node)] for node in data.node_id.tolist()])
    pair = next(each for each in data.edge_label_index.T if shard[each[0]] == shard[each[1]] and 7 not in each)
    assert len(callback.forget(edges=[data.node_id[pair].tolist()]).shards_retrained) == 1
    callback.forget([107])

    def others(edges):
        return ~torch.isin(edges, pair).all(0)

    data.edge_index, kept = data.edge_index[:, others(data.edge_index)], others(data.edge_label_index)
    data.edge_label_index, data.edge_label = data.edge_label_index[:, kept], data.edge_label[kept]
    fresh = sharded(project("Link prediction")[0], DataLoader([without(data, 107)]))
    assert same_bits(callback.ensemble, fresh.ensemble)
    assert callback.ensemble(data.x, data.edge_index, data.edge_label_index[:, :5]).shape == (5, 2)


@pytest.mark.parametrize(
    ("name", "setting", "message"),
    [
        ("Graph classification", {"partition": "gpfb_sr"}, "cut no edge"),
        ("Link prediction", {"aggregate": "similarity"}, "does not suit link prediction"),
        ("Node regression", {"repair": "mirror"}, "does not suit node regression"),
        ("`HeteroData` with `to_hetero`", {"partition": "bekm"}, "heterogeneous"),
    ],
)
def test_a_choice_without_a_meaning_is_refused(name, setting, message):
    module, items = project(name)
    with pytest.raises(GraphTrustError, match=message):
        sharded(module, DataLoader(items, 8), **setting)
