"""An exported model runs under torch.jit.trace and torch.export, also on another graph than the example."""

import pytest
import torch

from lightning_graphtrust import GraphClassifier, GraphTrustError, NodeClassifier
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.models import load_exported
from lightning_graphtrust.models.ensemble import ShardEnsemble
from lightning_graphtrust.models.exported import write_exported
from lightning_graphtrust.report.builder import Report

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
WIDTH = 300  # SAGE and GIN take a sparse path for so many features.


def ensemble(histograms=None):
    module = ShardEnsemble("self_loop")
    module.set_members({number: NodeClassifier(WIDTH, 3) for number in range(2)}, torch.randn(2, 3), histograms)
    return module


def exported(module, folder):
    write_exported(folder, module, module.state_dict(), Report({"name": "made up"}).to_dict(), {})
    return load_exported(folder)


def inputs(module, nodes):
    graph = torch.randn(nodes, WIDTH), torch.randint(nodes, (2, 2 * nodes))
    return (*graph, torch.arange(nodes) // 7) if isinstance(module, GraphClassifier) else graph


MODELS = {
    "gcn": lambda: NodeClassifier(WIDTH, 3, "gcn"),
    "sage with degrees": lambda: NodeClassifier(WIDTH, 3, "sage", degree_features=True),
    "gat": lambda: NodeClassifier(WIDTH, 3, "gat"),
    "ppnp": lambda: NodeClassifier(WIDTH, 3, "ppnp", damping=0.3),
    "shards": ensemble,
    "graphs": lambda: GraphClassifier(WIDTH, 3, degree_features=True),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_trace_and_an_exported_program_predict_as_the_model_does(name, tmp_path):
    model = exported(MODELS[name](), tmp_path)
    example, other, any_size = inputs(model, 20), inputs(model, 37), torch.export.Dim.AUTO
    torch.jit.trace(model, example).save("traced.pt")
    shapes = ({0: any_size}, {1: any_size}, {0: any_size})[: len(example)]
    for program in (
        torch.jit.load("traced.pt"),
        torch.export.export(model, example, dynamic_shapes=shapes, strict=False).module(),
    ):
        torch.testing.assert_close(program(*other), model(*other), atol=1e-4, rtol=1e-4)


def test_a_traced_ridge_model_still_recognises_its_training_nodes(tmp_path):
    module = NodeClassifier(WIDTH, 3, "ridge")
    x, edge_index = inputs(module, 40)
    module.net.solve(Graph(edge_index, {"x": x, "y": torch.arange(40) % 3, "train_mask": torch.arange(40) < 30}), None)
    model, other = exported(module, tmp_path), (x.flip(0)[:35], torch.randint(35, (2, 90)))
    shapes = ({0: torch.export.Dim.AUTO}, {1: torch.export.Dim.AUTO})
    program = torch.export.export(model, (x, edge_index), dynamic_shapes=shapes, strict=False).module()
    for traced in (torch.jit.trace(model, (x, edge_index)), program):
        torch.testing.assert_close(traced(*other), model(*other), atol=1e-4, rtol=1e-4)


def test_weights_that_depend_on_the_served_graph_are_not_baked_into_a_trace(tmp_path):
    model = exported(ensemble(torch.ones(2, 3)), tmp_path)
    with pytest.raises(GraphTrustError, match="frozen"):
        torch.jit.trace(model, inputs(model, 20))
