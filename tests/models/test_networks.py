import pytest
import torch
from helpers import make_trainer
from plain import make_graph
from torch.nn import functional
from torch_geometric.data import Data

from lightning_graphtrust import GraphTrustError, NodeClassifier
from lightning_graphtrust.data import GraphDataModule
from lightning_graphtrust.models import layerwise


@pytest.mark.parametrize("arch", ["gcn", "sage", "gin", "gat", "gatv2", "supergat", "appnp"])
@pytest.mark.parametrize("weighted", [False, True])
def test_layerwise_inference_equals_the_plain_pass(arch, weighted, monkeypatch):
    x, edge_index = torch.randn(90, 8), torch.randint(3, 80, (2, 400))  # Loops, duplicates and isolated nodes.
    weight = torch.rand(400) if weighted else None
    if weighted:  # Of several loops on one node, PyG keeps the weight of whichever it writes last.
        weight[edge_index[0] == edge_index[1]] = 0.5
    model = NodeClassifier(8, 3, arch, 16).eval()
    expected = model(x, edge_index, weight)
    largest = []
    for layer in model.net.layers:
        if hasattr(layer, "propagate"):
            layer.register_forward_pre_hook(lambda _, inputs: largest.append(inputs[1].size(1)))
    monkeypatch.setattr(layerwise, "MAX_MESSAGE_VALUES", 320)
    with torch.no_grad():
        torch.testing.assert_close(model(x, edge_index, weight), expected, atol=1e-4, rtol=1e-4)
    assert max(largest, default=0) < 60


@pytest.mark.parametrize("arch", ["gcn", "appnp", "linear"])
def test_an_edge_of_weight_zero_is_no_edge(arch):
    data, model = make_graph(), NodeClassifier(8, 3, arch).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
    kept = torch.rand(data.num_edges) < 0.5
    torch.testing.assert_close(model(data.x, data.edge_index, kept.float()), model(data.x, data.edge_index[:, kept]))


def test_a_featureless_graph_is_classified_by_its_degrees():
    hubs = torch.arange(200) % 2 == 0
    target = torch.arange(200).repeat_interleave(torch.where(hubs, 8, 2))
    edge_index = torch.stack([torch.randint(200, target.shape), target])
    data = GraphDataModule(Data(x=torch.ones(200, 1), edge_index=edge_index, y=hubs.long()))
    data.featureless = True
    module, trainer = NodeClassifier(arch="sage"), make_trainer(epochs=20, limit_val_batches=0)
    trainer.fit(module, data)
    assert trainer.test(module, data, verbose=False)[0]["test_accuracy"] == 1
    trainer.save_checkpoint("model.ckpt")
    loaded = NodeClassifier.load_from_checkpoint("model.ckpt", weights_only=True).eval()
    assert loaded(data.graph.x, edge_index).argmax(1).equal(hubs.long())


def test_class_weights_scale_each_node_by_its_own_label_alone():
    data, module = make_graph(), NodeClassifier(8, 3, class_weights=[1, 2, 5]).eval()
    module.private = True  # So that it does not log.
    losses = functional.cross_entropy(module(data.x, data.edge_index), data.y, reduction="none")
    expected = (losses * torch.tensor([1, 2, 5])[data.y])[data.train_mask].mean()
    torch.testing.assert_close(module.training_step(data), expected)
    with pytest.raises(GraphTrustError, match="one entry for each of the 3"):
        NodeClassifier(8, 3, class_weights=[1, 2])


@pytest.mark.parametrize("arch", ["sage", "gin"])
@pytest.mark.parametrize("edges", [0, 400])
def test_wide_features_take_a_sparse_product_to_the_same_result(arch, edges):
    x, edge_index = torch.randn(90, 300).double(), torch.randint(3, 80, (2, edges))
    model = NodeClassifier(300, 3, arch, 16).double().eval()
    first, second = model.net.layers
    ours, stock = model(x, edge_index), second(first(x, edge_index).relu(), edge_index)
    torch.testing.assert_close(ours, stock)
    gradients = [torch.autograd.grad(logits.square().sum(), model.parameters()) for logits in (ours, stock)]
    torch.testing.assert_close(*gradients)


@pytest.mark.cuda
def test_pagerank_avoids_the_sparse_product_where_cuda_must_be_deterministic(monkeypatch, request):
    data, model = make_graph(), NodeClassifier(8, 3, "ppnp").eval()
    expected = model(data.x, data.edge_index)
    gradients = torch.autograd.grad(expected.square().sum(), list(model.parameters()))
    monkeypatch.delattr(torch, "sparse_csr_tensor")
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    torch.use_deterministic_algorithms(True)
    found = model.cuda()(data.x.cuda(), data.edge_index.cuda())
    torch.testing.assert_close(found.cpu(), expected)
    for ours, theirs in zip(
        torch.autograd.grad(found.square().sum(), list(model.parameters())), gradients, strict=True
    ):
        torch.testing.assert_close(ours.cpu(), theirs, atol=1e-4, rtol=1e-4)
