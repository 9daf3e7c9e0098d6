"""The poisoning vote, against training again on poisoned data that then stays in the served graph."""

import csv
import json
from pathlib import Path

import pytest
import torch
from collection import rings_and_stars
from helpers import fit, make_trainer
from plain import Plain, loader, make_graph
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.utils import degree, to_undirected

from lightning_graphtrust import GraphClassifier, GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import DifferentialPrivacy, PoisoningCertificate, ShardedUnlearning
from lightning_graphtrust.core.graph import from_data
from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.data import GraphDataModule, SyntheticDataModule
from lightning_graphtrust.models import load_exported

SHARDS = 3


def trained(data, num_shards=SHARDS):
    torch.manual_seed(0)
    unlearning = ShardedUnlearning(num_shards=num_shards)
    fit(Plain(lr=0.3), data, unlearning, epochs=4)
    return unlearning.ensemble


def inserted(data, node_id, rival):
    """A mislabelled training node with loud features and an edge to every other."""
    n, loud = data.num_nodes, 300 * (torch.arange(8) % 3 == rival).float()
    new = {"x": loud, "y": (rival + 1) % 3, "node_id": node_id, "train_mask": True}
    columns = {name: value for name, value in data.items() if name != "edge_index"}
    columns = {name: torch.cat([v, torch.as_tensor(new.get(name, False))[None]]) for name, v in columns.items()}
    hub = torch.stack([torch.full((n,), n), torch.arange(n)])
    return Data(edge_index=to_undirected(torch.cat([data.edge_index, hub], 1)), **columns)


def poisonings(data):
    """Graphs that differ by one training node, or by one edge, with the ids of the nodes that were changed."""
    for node_id, rival in zip(range(1, 5), (0, 1, 2, 0), strict=True):
        yield inserted(data, node_id, rival), {str(node_id)}
    for row in range(2):
        rest, name = data.subgraph(torch.arange(data.num_nodes) != row), int(data.node_id[row])
        yield rest, {str(name)}
        yield inserted(rest, name, row % 3), {str(name)}
        edge = torch.tensor([[row], [data.num_nodes - 1 - row]])
        yield data.clone().update({"edge_index": to_undirected(torch.cat([data.edge_index, edge], 1))}), set()


def test_one_poisoned_node_moves_one_vote_and_turns_no_certified_node():
    data, own, whole = make_graph(45), PoisoningCertificate(), PoisoningCertificate(own_senders=False)
    ensemble = trained(data)
    clean, moved = {each: each.predict(ensemble, data) for each in (own, whole)}, {own: [], whole: []}
    for poisoned, changed in poisonings(data):
        ensemble = trained(poisoned)
        for certificate, before in clean.items():
            after = certificate.predict(ensemble, poisoned)
            honest = [node for node in before.ids if node not in changed]
            before, after = (rows.select(torch.tensor([rows.ids.index(n) for n in honest])) for rows in (before, after))
            moved[certificate].append(round(float((before.shares - after.shares).abs().sum(1).max()) * SHARDS / 2))
            if certificate is own:
                assert not ((before.label != after.label) & (before.radius["poisoned_nodes"] >= 1)).any()
    assert max(moved[own]) == 1 and max(moved[whole]) == SHARDS  # The obvious version would be false.
    assert (clean[own].radius["poisoned_nodes"] >= 1).sum() > 10


def test_on_a_clean_graph_poisoned_labels_move_one_vote_of_the_whole_graph_version():
    data, certificate = make_graph(45), PoisoningCertificate(own_senders=False)
    before = certificate.predict(trained(data), data)
    after = [certificate.predict(trained(inserted(data, 1, rival)), data) for rival in range(2)]
    assert max(round(float((before.shares - each.shares).abs().sum(1).max()) * SHARDS / 2) for each in after) == 1
    result = certificate.certify(trained(data), data)
    assert "is clean" in result.statement and not any("poisoned training" in each for each in result.not_covered)
    with pytest.raises(GraphTrustError, match="train shards again"):
        certificate.attack()


def test_the_attack_bounds_the_certificate_closely():
    data, certificate = make_graph(150), PoisoningCertificate()
    certificate.certify(trained(data, 5), data)
    result = certificate.attack(budgets=[1, 2, 3])
    attacked = list(result.attack["accuracy"].values())
    assert all(result.certified_accuracy[radius] <= attacked[radius] for radius in range(3))
    assert attacked[0] == result.certified_accuracy[0] > 0.7 and attacked[3] < 0.2


class OutDegrees(Plain):
    def forward(self, x, edge_index):
        return super().forward(x / (1 + degree(edge_index[0], len(x)))[:, None], edge_index)


class Symmetrising(Plain):
    def forward(self, x, edge_index):
        return super().forward(x, to_undirected(edge_index, num_nodes=len(x)))


class Centring(Plain):
    def forward(self, x, edge_index):
        return super().forward(x - x.mean(0), edge_index)


class Scaling(Plain):
    def __init__(self, statistic):
        super().__init__()
        self.statistic = statistic

    def forward(self, x, edge_index):
        return super().forward(x / (1 + self.statistic(x, degree(edge_index[1], len(x)))), edge_index)


@pytest.mark.parametrize(
    "statistic", [lambda x, _: x.max(), lambda x, _: x.min().abs(), lambda _, d: d.max(), lambda _, d: d.min()]
)
def test_scaling_by_an_extreme_of_the_whole_graph_is_refused(statistic):
    with pytest.raises(GraphTrustError, match="would then sway every shard"):
        fit(Scaling(statistic), make_graph(), ShardedUnlearning(num_shards=2), PoisoningCertificate())


@pytest.mark.parametrize("arch", ["gcn", "sage", "gin", "gat", "gatv2", "appnp", "linear"])
def test_the_stock_networks_pass_the_check(arch):
    graph = from_data(make_graph())
    assert PoisoningCertificate().certifier.check(Predictor.of(NodeClassifier(8, 3, arch), graph), graph) is None


@pytest.mark.parametrize("make", [OutDegrees, Symmetrising, Centring, lambda: NodeClassifier(8, 3, "ppnp")])
def test_a_model_in_which_listeners_have_a_say_is_refused_before_training_and_after(make):
    with pytest.raises(GraphTrustError, match="would then sway every shard"):
        fit(make(), make_graph(), ShardedUnlearning(num_shards=2), PoisoningCertificate())
    unlearning = ShardedUnlearning(num_shards=2)
    fit(make(), make_graph(), unlearning, epochs=1)
    with pytest.raises(GraphTrustError, match="would then sway every shard"):
        PoisoningCertificate().certify(unlearning.ensemble, make_graph())
    assert PoisoningCertificate(own_senders=False).certify(unlearning.ensemble, make_graph()).certified_ratio[0] == 1


@pytest.mark.parametrize(
    ("settings", "ids", "message"),
    [
        (None, True, "Train with ShardedUnlearning"),
        ({"partition": "random"}, True, "partition=hash"),
        ({"repair": "mirror"}, True, "repair=self_loop"),
        ({"aggregate": "similarity"}, True, "counts all shards alike"),
        ({}, False, "stable `node_id`"),
    ],
)
def test_what_lets_one_node_reach_several_shards_is_refused(settings, ids, message):
    def shards():
        return [] if settings is None else [ShardedUnlearning(num_shards=2, **settings)]

    module, data, unlearning = Plain(), make_graph(ids=ids), shards()
    with pytest.raises(GraphTrustError, match=message):
        fit(Plain(), data, PoisoningCertificate(), *shards())
    fit(module, data, *unlearning, epochs=1)
    with pytest.raises(GraphTrustError, match=message):
        make_trainer(PoisoningCertificate()).test(unlearning[0].ensemble if unlearning else module, loader(data))


def test_a_poisoned_graph_moves_one_vote_on_a_collection():
    graphs = [g.update({"x": torch.ones(g.num_nodes, 1), "graph_id": n}) for n, g in enumerate(rings_and_stars(30))]

    def votes(training):
        torch.manual_seed(0)
        certificate, unlearning = PoisoningCertificate(), ShardedUnlearning(num_shards=SHARDS)
        trainer = make_trainer(certificate, unlearning, limit_val_batches=0, epochs=6)
        trainer.fit(GraphClassifier(1, 2, hidden_channels=8, lr=0.03), DataLoader(training, 10))
        return certificate.certify(unlearning.ensemble, graphs[24:])

    clean = votes(graphs[:24])
    poisoned = (graphs[row].clone().update({"x": 1e3 * graphs[row].x, "y": 1 - graphs[row].y}) for row in range(3))
    moved = [(votes([bad, *graphs[row + 1 : 24], *graphs[:row]]).votes.shares - clean.votes.shares).abs().max()
             for row, bad in enumerate(poisoned)]  # fmt: skip
    assert clean.radius_unit == "poisoned_graphs" and max(moved) == pytest.approx(1 / SHARDS)


def test_classes_that_a_poisoned_label_could_add_to_are_refused_before_training_and_after():
    data, names = make_graph(), ["a", "b", "c"]
    for module, source, fixed in (
        (NodeClassifier, lambda: loader(data), False),
        (Plain, lambda: GraphDataModule(data), False),
        (NodeClassifier, lambda: GraphDataModule(data, class_names=names), True),
    ):
        unlearning = ShardedUnlearning(num_shards=2)
        make_trainer(unlearning, epochs=1, limit_val_batches=0).fit(module(), source())
        if fixed:
            assert PoisoningCertificate().certify(unlearning.ensemble, data).certified_ratio[0] == 1
            continue
        with pytest.raises(GraphTrustError, match="could add a class"):
            PoisoningCertificate().certify(unlearning.ensemble, data)
        with pytest.raises(GraphTrustError, match="could add a class"):
            make_trainer(PoisoningCertificate(), ShardedUnlearning(num_shards=2)).fit(module(), source())


def test_private_shards_are_certified_for_their_own_noise():
    unlearning = ShardedUnlearning(num_shards=2)
    fit(Plain(), make_graph(), unlearning, DifferentialPrivacy(8.0, max_epsilon=9), epochs=1)
    assert "same privacy noise" in PoisoningCertificate().certify(unlearning.ensemble, make_graph()).statement


def test_a_run_reports_serves_and_exports_the_vote(graphtrust):
    flags = "--data.num_nodes 200 --trainer.max_epochs 10 -c callbacks/poisoning.yaml --unlearning.num_shards 3"
    assert "against 1 poisoned node" in graphtrust(f"fit {flags} --run_dir a").out
    graphtrust("certify --run_dir a --attack --out tested.csv")
    section = json.loads(Path("a/report.json").read_text())["certificates"]["poisoning"]
    assert 0 < section["certified_accuracy"]["1"] <= section["attack"]["accuracy"]["1"] and "baseline" not in section
    served = list(csv.DictReader(graphtrust("predict --run_dir a").out.splitlines()))
    assert all(row in served for row in csv.DictReader(Path("tested.csv").read_text().splitlines()))
    graphtrust("export --run_dir a --out out")
    rows = PoisoningCertificate().predict(load_exported("out"), SyntheticDataModule(num_nodes=200).graph)
    assert rows.radius["poisoned_nodes"].tolist() == [int(row["radius_poisoned_nodes"]) for row in served]
