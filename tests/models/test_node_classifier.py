import pytest
import torch
from helpers import ARCHITECTURES, fit, make_trainer, same_bits
from plain import Plain, loader, make_graph
from torch import nn
from torch.nn.functional import cross_entropy
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCN, GCNConv
from torch_geometric.utils import to_dense_adj

from lightning_graphtrust import GraphTrustError, NodeClassifier
from lightning_graphtrust.core.graph import from_data
from lightning_graphtrust.core.metrics import of_classes
from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.data import GraphDataModule


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_architecture_learns(arch):
    module, data = NodeClassifier(arch=arch, hidden_channels=16, lr=0.05), GraphDataModule(make_graph(150))
    trainer = make_trainer(epochs=30, limit_val_batches=0)
    trainer.fit(module, data)
    assert trainer.test(module, data, verbose=False)[0]["test_accuracy"] > 0.8


def test_the_linear_model_follows_its_formula():
    data, module = make_graph(), NodeClassifier(8, 3, "linear")
    assert not module(data.x, data.edge_index).any()
    weight = nn.init.normal_(module.net.linear.weight)
    adjacency = to_dense_adj(data.edge_index, max_num_nodes=60)[0] + torch.eye(60)
    adjacency = adjacency / adjacency.sum(0).sqrt() / adjacency.sum(1, keepdim=True).sqrt()
    expected = adjacency @ adjacency @ nn.functional.normalize(data.x) @ weight.T
    torch.testing.assert_close(module(data.x, data.edge_index), expected)


def test_scores_match_their_definitions_when_a_class_is_absent():
    logits, labels = torch.randn(50, 4) - torch.tensor([0, 0, 0, 99]), torch.randint(3, (50,))
    predicted, p = logits.argmax(1), logits.softmax(1)
    f1 = [
        2 * ((predicted == c) & (labels == c)).sum() / ((predicted == c).sum() + (labels == c).sum()) for c in range(3)
    ]
    auroc = [(p[labels == c, c][:, None] > p[labels != c, c]).float().mean() for c in range(3)]
    expected = {
        "loss": nn.functional.cross_entropy(logits, labels),
        "accuracy": (predicted == labels).float().mean(),
        "macro_f1": sum(f1) / 3,
        "auroc": sum(auroc) / 3,
    }
    torch.testing.assert_close(of_classes(logits, labels), expected)


def test_sizes_read_from_a_loader_reach_the_checkpoint():
    data, module = make_graph(), NodeClassifier()
    data.y[:5] = -1
    fit(module, data).save_checkpoint("model.ckpt")
    assert same_bits(NodeClassifier.load_from_checkpoint("model.ckpt", weights_only=True), module)


def test_any_net_is_trained_and_gets_the_edge_weights():
    data, net = make_graph(), GCN(8, 16, 2, 3)
    data.edge_weight = torch.rand(data.num_edges)
    module = NodeClassifier(net=net)
    predictions = fit(module, data).predict(module, loader(data))[0]
    torch.testing.assert_close(predictions.probabilities, net(data.x, data.edge_index, data.edge_weight).softmax(1))
    assert predictions.ids[0] == "100"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"arch": "resnet"}, "one of gcn, sage"),
        ({"in_channels": 5}, "takes 5 features"),
        ({"num_classes": 2}, "beyond the model's 2 classes"),
        ({"arch": "gat", "hidden_channels": 10}, "multiple of heads"),
    ],
)
def test_mistakes_are_explained(arguments, message):
    with pytest.raises(GraphTrustError, match=message):
        fit(NodeClassifier(**arguments), make_graph())


def test_the_adapter_finds_logits_in_each_form():
    class TakesData(nn.Module):
        def __init__(self, conv):
            super().__init__()
            self.conv = conv

        def forward(self, data):
            return self.conv(data.x, data.edge_index)

    class ReturnsPair(Plain):
        def forward(self, x, edge_index):
            return None, conv(x, edge_index)

    data, conv = make_graph(), GCNConv(8, 3)
    graph, expected = from_data(data), conv(data.x, data.edge_index)
    assert torch.equal(Predictor.of(conv, graph)(graph), expected)
    assert torch.equal(Predictor.of(TakesData(conv), graph)(graph), expected)
    assert torch.equal(Predictor.of(ReturnsPair(), graph, lambda m, d: m(d.x, d.edge_index)[1])(graph), expected)
    for module in (ReturnsPair(), nn.Module()):
        with pytest.raises(GraphTrustError, match="logits_fn"):
            Predictor.of(module, graph)


def test_batches_weigh_as_many_as_the_nodes_that_they_score():
    """https://github.com/pyg-team/pytorch_geometric/issues/9829"""
    graphs, module = [make_graph(60), make_graph(300, seed=1)], NodeClassifier(8, 3, lr=1e-12, dropout=0.0)
    for name in ("train_mask", "test_mask"):
        graphs[1][name] = torch.arange(300) < 2
    trainer = make_trainer(epochs=1, limit_val_batches=0)
    trainer.fit(module, DataLoader(graphs))
    logged = {"train": trainer.callback_metrics["train_loss"].item()}
    logged["test"] = trainer.test(module, DataLoader(graphs), verbose=False)[0]["test_loss"]
    for stage, loss in logged.items():
        losses = [cross_entropy(module(g.x, g.edge_index), g.y, reduction="none")[g[f"{stage}_mask"]] for g in graphs]
        assert loss == pytest.approx(torch.cat(losses).mean().item())
