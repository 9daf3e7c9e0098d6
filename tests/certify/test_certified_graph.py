"""What is certified is what is served: the same graphs, with no copy of their edges or features out of reach."""

import json
from pathlib import Path

import pytest
import torch
from collection import dataset, rings_and_stars
from helpers import make_trainer
from plain import OneGraph, Plain, loader, make_graph
from torch import nn
from torch.utils.data import SubsetRandomSampler, WeightedRandomSampler
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCNConv, global_mean_pool
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.transforms import SIGN, GCNNorm, OneHotDegree
from torch_geometric.utils import to_dense_adj

from lightning_graphtrust import GraphClassifier, GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import HashCertificate, PageRankCertificate, SmoothingCertificate
from lightning_graphtrust.data import GraphCollectionDataModule

VOTES = [lambda: HashCertificate(3, baseline=False), lambda: SmoothingCertificate(samples=30, baseline=False)]


def graphs(count=8):
    return [
        g.update({"x": torch.rand(g.num_nodes, 2), "graph_id": f"g{n}"}) for n, g in enumerate(rings_and_stars(count))
    ]


def result_of(certificate, module, data, **settings):
    make_trainer(certificate, **settings).test(module, data, verbose=False)
    return certificate.result


@pytest.mark.parametrize("vote", VOTES)
def test_a_transform_is_seen_behind_the_datamodule_and_without_a_loader(vote):
    data, module = dataset(rings_and_stars(30), OneHotDegree(12)), GraphClassifier(13, 2)
    with pytest.raises(GraphTrustError, match="OneHotDegree"):
        result_of(vote(), module, GraphCollectionDataModule(data))
    with pytest.raises(GraphTrustError, match="OneHotDegree"):
        vote().certify(module, data)


def test_feature_noise_refuses_copies_of_the_features_and_no_other_transform():
    smoothing = SmoothingCertificate((0, 0), (0.01, 0.6), samples=30)
    with pytest.raises(GraphTrustError, match="SIGN, an attacker's features"):
        result_of(smoothing, Plain(), DataLoader(OneGraph(SIGN(1))))
    assert result_of(smoothing, Plain(), DataLoader(OneGraph(GCNNorm()))).radius_unit == "feature_deletions"


@pytest.mark.parametrize("sampler", [SubsetRandomSampler, list])
def test_only_the_graphs_that_a_sampler_picks_are_certified(sampler):
    result = result_of(HashCertificate(3), GraphClassifier(), DataLoader(graphs(), 2, sampler=sampler([6, 1, 4])))
    assert result.rows().ids == ["g1", "g4", "g6"]


def test_a_sampler_whose_graphs_are_unknown_is_refused():
    data = DataLoader(graphs(), 2, sampler=WeightedRandomSampler([1] * 4 + [0] * 4, 4))
    with pytest.raises(GraphTrustError, match="custom sampler"):
        result_of(HashCertificate(3), GraphClassifier(), data)


def test_a_transfer_hook_must_leave_the_tested_graphs_alone():
    class Shifting(GraphClassifier):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch.update({"x": batch.x - self.shift})

    module = Shifting(2, 2)
    module.shift = 0
    assert len(result_of(HashCertificate(3), module, DataLoader(graphs(), 3)).labels) == 8
    module.shift = 1
    with pytest.raises(GraphTrustError, match="on_after_batch_transfer changes the batches"):
        result_of(HashCertificate(3), module, DataLoader(graphs(), 3))


def test_hashing_refuses_a_model_that_mixes_graphs():
    def centred(module, data):
        return global_mean_pool(data.x - data.x.mean(0), data.batch)

    with pytest.raises(GraphTrustError, match="depend on the other graphs"):
        HashCertificate(3, logits_fn=centred).certify(nn.Identity(), graphs())


@pytest.mark.parametrize("vote", VOTES)
@pytest.mark.parametrize("shape", [(4, 4), (1, 4, 4)])
def test_the_dense_adjacencies_of_equally_large_graphs_are_refused(vote, shape):
    ring = graphs()[0]
    rings = [ring.clone().update({"dense": to_dense_adj(ring.edge_index).view(shape)}) for _ in range(3)]
    with pytest.raises(GraphTrustError, match="`dense` may be a second copy"):
        vote().certify(GraphClassifier(2, 2), rings)


@pytest.mark.parametrize("vote", VOTES)
def test_a_module_that_keeps_the_first_graph_it_sees_is_refused_at_once(vote):
    class Caching(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.kept = GCNConv(8, 3, normalize=False), None

        def forward(self, x, edge_index):
            self.kept = self.kept or gcn_norm(edge_index, None, 60)
            return self.layer(x, *self.kept)

    certificate = vote()
    with pytest.raises(GraphTrustError, match="keeps a graph of its own in `kept`"):
        certificate.certify(Caching(), make_graph())
    assert certificate.result is None


def test_a_frozen_adjacency_is_refused_and_frozen_weights_are_not():
    data, module = make_graph(8), Plain().requires_grad_(False)
    assert HashCertificate(3, baseline=False).certify(module, data).certified_ratio[0] == 1
    module.adj = nn.Parameter(to_dense_adj(data.edge_index, max_num_nodes=8)[0], requires_grad=False)
    with pytest.raises(GraphTrustError, match="keeps a graph of its own in `adj`"):
        HashCertificate(3).certify(module, data)


def test_pagerank_refuses_autocast_around_a_forward_of_the_users():
    class Encoding(NodeClassifier):
        def forward(self, x, edge_index):
            return super().forward(x @ torch.eye(8), edge_index)

    with pytest.raises(GraphTrustError, match="would serve other logits"):
        result_of(PageRankCertificate(), Encoding(8, 3, "ppnp"), loader(make_graph()), precision="bf16-mixed")


def test_a_loaders_graph_can_be_attacked_and_needs_no_baseline():
    data, module, certificate = make_graph().update({"num_classes": 3}), Plain(), HashCertificate(3)
    data.train_mask = data.train_mask[:, None].repeat(1, 5)
    assert result_of(certificate, module, loader(data)).baseline is None
    assert certificate.attack(module, data, [0]).attack["accuracy"]["0"] == certificate.result.certified_accuracy[0]


def test_a_runs_threat_model_is_kept_stated_and_read_back(graphtrust):
    def report():
        return json.loads(Path("run/report.json").read_bytes())

    Path("n.csv").write_text("id,f,label\n" + "".join(f"@u{n},{n % 2 + n / 99},{'ab'[n % 2]}\n" for n in range(40)))
    Path("e.csv").write_text("source,target\n" + "".join(f"@u{n},@u{(n + 2) % 40}\n" for n in range(40)))
    graphtrust(
        "fit --data TableDataModule --data.nodes n.csv --data.edges e.csv --model.arch ppnp --trainer.max_epochs 2 "
        "--pagerank.local_budget 1 --pagerank.global_budget 2 --pagerank.baseline false --run_dir run"
    )
    tree = report()["certificates"]["pagerank"]["fixed_edges_digest"]
    assert report()["claims"][-1]["caption"].endswith("1 flip per node, up to 2 flips in all")
    graphtrust("certify --run_dir run --pagerank.global_budget null --pagerank.fixed run/fixed_edges.csv")
    assert report()["certificates"]["pagerank"]["fixed_edges_digest"] == tree
    graphtrust("certify --run_dir run --pagerank.fixed []")
    graphtrust("certify --run_dir run")
    assert Path("run/fixed_edges.csv").read_text() == "source,target\n"


def test_a_model_that_embeds_its_features_is_not_taken_for_one_that_mixes_graphs():
    def embedded(module, data):
        return global_mean_pool(module(data.x[:, 0].long()), data.batch)

    coded = [graph.update({"x": (graph.x * 3).floor()}) for graph in graphs()]
    assert HashCertificate(3, logits_fn=embedded).certify(nn.Embedding(3, 2), coded).certified_ratio[1] == 1
