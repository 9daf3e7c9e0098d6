"""Finding a module's task and scores. The oracle is each module's own test step."""

import json

import pytest
import torch
from idioms import IDIOMS, Net, graph
from torch import nn
from torch.nn import functional
from torch_geometric.nn import GAE, GCNConv
from torch_geometric.utils import to_undirected

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.callbacks import HashCertificate
from lightning_graphtrust.core.graph import from_data, to_batch
from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.core.source import read_source
from lightning_graphtrust.core.task import Task


@pytest.mark.parametrize("name", IDIOMS)
def test_the_scores_are_those_that_the_module_itself_tests_with(name):
    module, data = IDIOMS[name]()
    train, test = data if isinstance(data, tuple) else (data.train_dataloader(), data.test_dataloader())
    found = Predictor.of(module, read_source(train, module).graph)
    predictor = Predictor.from_dict(found.module.eval(), json.loads(json.dumps(found.to_dict())))
    served, task, seen = read_source(test, module, split="test").graph, predictor.task, []
    vars(predictor.module).update(log=lambda *_, **__: None, score=lambda *pair: seen.append(pair))
    predictor.module.test_step(to_batch(served, "test"), 0)
    out, y = seen[0]
    chosen = task.labelled(served, "test")
    ours = predictor(served)[chosen]
    if task.kind == "multiclass":
        torch.testing.assert_close(ours.softmax(1), out if name.endswith("s probabilities") else out.softmax(1))
    else:
        torch.testing.assert_close(ours[:, 1:] if task.kind == "binary" else ours, out.view(len(out), -1))
    torch.testing.assert_close(task.targets(served)[chosen].flatten().float(), y.flatten().float())


class HandWritten(Net):
    def criterion(self, out, y):
        return -out.log_softmax(1).gather(1, y[:, None]).mean()


class HiddenHead(HandWritten):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(3, 3)

    def scores(self, batch):
        return self.head(self(batch.x, batch.edge_index))


class HiddenArguments(HandWritten):
    def scores(self, batch):
        return self(batch.x.square().flip(1), batch.edge_index)


class ReadsLabels(Net):
    def scores(self, batch):
        return self(batch.x, batch.edge_index) + functional.one_hot(batch.y, 3)


class LogTargets(Net):
    def criterion(self, out, y):
        return functional.mse_loss(out[:, 0], y.log1p())


class TwoHeads(Net):
    """Its first loss is that of a head that only helps to train."""

    def __init__(self):
        super().__init__()
        self.helper = nn.Linear(6, 3)

    def forward(self, x, edge_index):
        return self.helper(x), self.conv(x, edge_index)

    def scores(self, batch):
        return self(batch.x, batch.edge_index)[1]

    def training_step(self, batch, batch_idx):
        return sum(
            self.criterion(out[batch.train_mask], batch.y[batch.train_mask]) for out in self(batch.x, batch.edge_index)
        )


class Untested(TwoHeads):
    def test_step(self, batch, batch_idx):
        pass


class Reconstructs(Net):
    def training_step(self, batch, batch_idx):
        return GAE(nn.Identity()).recon_loss(self.scores(batch), batch.edge_index)


class PreparesEdges(HandWritten):
    def scores(self, batch):
        return self(batch.x, to_undirected(batch.edge_index))


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Untested, "no validation or test step shows"),
        (Reconstructs, "edge_label_index"),
        (PreparesEdges, "other arguments"),
        (HiddenHead, "uses layers that forward does not"),
        (HiddenArguments, "other arguments"),
        (ReadsLabels, "depend on the labels"),
        (LogTargets, "transforms the labels"),
    ],
)
def test_scores_that_stay_ambiguous_are_refused(kind, message):
    with pytest.raises(GraphTrustError, match=message):
        Predictor.of(kind(), from_data(graph()))


def test_forward_is_taken_under_a_loss_of_the_modules_own_or_under_training_noise():
    class Noisy(Net):
        def scores(self, batch):
            return self(batch.x + torch.rand_like(batch.x), batch.edge_index)

    data = graph()
    for module in (HandWritten(), Noisy()):
        assert torch.equal(Predictor.of(module, from_data(data))(from_data(data)), module(data.x, data.edge_index))


def test_the_trial_leaves_the_module_and_the_generator_as_they_were():
    module, like = Net(), from_data(graph())
    module.conv.cached, state = True, torch.get_rng_state()
    Predictor.of(module, like)
    assert module.conv._cached_edge_index is None and module.training and torch.equal(state, torch.get_rng_state())


def test_a_module_that_is_tied_to_its_graph_is_tried_on_that_only_if_allowed():
    module, like = Net(), from_data(graph())
    module.table = nn.Parameter(torch.rand(120, 6))
    module.conv = GCNConv(6, 3)
    module.forward = lambda x, edge_index: module.conv(x + module.table, edge_index)
    with pytest.raises(GraphTrustError, match="made-up graph"):
        Predictor.of(module, like)
    assert Predictor.of(module, like, real=True).task.num_outputs == 3


@pytest.mark.parametrize("kind", ["multiclass", "multilabel", "regression"])
def test_the_mean_is_that_of_the_probabilities(kind):
    task, scores, weights = Task("node", kind, 3), torch.randn(4, 5, 3), torch.tensor([1.0, 2, 0, 5])
    expected = sum(weight * task.probabilities(each) for weight, each in zip(weights, scores, strict=True)) / 8
    torch.testing.assert_close(task.probabilities(task.mean(iter(scores), weights)), expected)


def test_a_mask_that_is_an_input_is_left_as_it_is_when_the_step_is_run_for_its_scores():
    class Masked(HiddenHead):
        criterion = staticmethod(functional.cross_entropy)

        def scores(self, batch):
            return self.head(self(batch.x * batch.known_mask[:, None], batch.edge_index))

    module, data = Masked(), graph().update({"known_mask": torch.rand(120) < 0.5})
    assert torch.equal(Predictor.of(module, from_data(data))(from_data(data)), module.scores(data))


def test_what_validation_scores_is_served_when_training_adds_a_margin():
    class Margin(Net):
        def training_step(self, batch, batch_idx):
            out, y = self.outputs(batch, "train")
            return self.criterion(out + torch.tensor([2.0, 0, -1]), y)

        def validation_step(self, batch, batch_idx):
            self.log("val_loss", self.criterion(*self.outputs(batch, "val")))

    module, data = Margin(), graph()
    assert torch.equal(Predictor.of(module, from_data(data))(from_data(data)), module.scores(data))


@pytest.mark.cuda
@pytest.mark.parametrize(
    "name",
    [
        "`forward` returns an embedding",
        "Splits as `train_idx`",
        "Two-dimensional masks",
        "`HeteroData` with `HeteroConv`",
        "Link prediction",
        "Link prediction with `GAE`",
        "A node sampler, with `[:batch.batch_size]`",
        "Multi-label graphs",
    ],
)
def test_the_scores_are_found_on_a_gpu(name):
    module, (train, _) = IDIOMS[name]()
    served = read_source(train, module).graph
    on_cpu = Predictor.of(module.eval(), served)
    expected = on_cpu(served)
    on_gpu = Predictor.of(module.cuda(), read_source(train, module).graph)
    assert on_gpu.to_dict() == on_cpu.to_dict()
    torch.testing.assert_close(on_gpu(served.to("cuda")).cpu(), expected, atol=1e-4, rtol=1e-4)


class TrainsWithoutEdges(Net):
    def training_step(self, batch, batch_idx):
        return self.criterion(self(batch.x, batch.edge_index[:, :0]), batch.y)


class Averaged(Net):
    def __init__(self):
        super().__init__()
        self.average = GCNConv(6, 3).requires_grad_(False)

    def scores(self, batch):
        return self.average(batch.x, batch.edge_index)

    def training_step(self, batch, batch_idx):
        return self.criterion(self(batch.x, batch.edge_index), batch.y)


def scoring(function):
    return type("Prepares", (Net,), {"scores": function})


@pytest.mark.parametrize(
    "kind",
    [
        TwoHeads,
        TrainsWithoutEdges,
        Averaged,
        scoring(lambda self, batch: self(batch.x, to_undirected(batch.edge_index))),
        scoring(lambda self, batch: self(batch.x.clamp(-3, 3), batch.edge_index)),
        scoring(lambda self, batch: self(batch.x, batch.edge_index[:, batch.edge_time < 2005])),
    ],
)
def test_the_classifier_is_the_one_that_the_module_tests(kind):
    module, data = kind(), graph()
    data.x, data.edge_index = 10 * torch.randn(120, 6), data.edge_index[:, data.edge_index[0] < data.edge_index[1]]
    data.edge_time = torch.randint(2000, 2010, (data.num_edges,))
    assert torch.equal(Predictor.of(module, from_data(data))(from_data(data)), module.scores(data))


@pytest.mark.parametrize("base", [Net, HandWritten])
@pytest.mark.parametrize(
    ("values", "meaning"),
    [
        ([-1, 1, 1], lambda y: y > 0),
        ([1, 2, 2], lambda y: y == 1),
        ([0, 1, 2], lambda y: y == 2),
        ([0, 1, 2], lambda y: y > 0),
        ([0, 1, 2], lambda y: torch.tensor([0, 2, 1])[y]),
        ([10, 20, 30], lambda y: y // 10 - 1),
    ],
)
def test_labels_mean_what_the_step_makes_of_them(base, values, meaning):
    class Maps(base):
        def criterion(self, out, y):
            return super().criterion(out, meaning(y).long())

    data = graph()
    data.y = torch.tensor(values)[data.y]
    expected = meaning(data.y).long()
    task = Predictor.of(Maps(int(expected.max()) + 1), from_data(data)).task
    assert torch.equal(task.targets(from_data(data)), expected)
    made_up = task.made_up(data.y, 9, torch.Generator())
    assert set(meaning(made_up).long().tolist()) == set(expected.tolist())


def test_a_split_that_only_the_module_knows_is_not_taken_for_all_nodes():
    class Held(Net):
        def outputs(self, batch, split):
            return self.scores(batch)[batch[f"mask_{split}"]], batch.y[batch[f"mask_{split}"]]

    data = graph()
    for split in ("train", "val", "test"):
        data[f"mask_{split}"] = data.pop(f"{split}_mask")
    with pytest.raises(GraphTrustError, match="test_mask"):
        HashCertificate(3).certify(Held(), data)


def test_a_test_step_is_not_run_unless_the_scores_are_in_doubt():
    class WritesFiles(Net):
        def test_step(self, batch, batch_idx):
            raise SystemExit

    assert Predictor.of(WritesFiles(), from_data(graph())).calls_forward


def test_edges_from_a_global_variable_are_refused_on_the_real_graph_too():
    data = graph()
    module = type("Script", (Net,), {"forward": lambda self, x, edge_index: self.conv(x, data.edge_index)})()
    with pytest.raises(GraphTrustError, match="edges that it is not given"):
        Predictor.of(module, from_data(data), real=True)


def test_a_module_that_holds_an_open_file_is_certified_and_the_file_gets_no_made_up_line(tmp_path):
    class Writes(Net):
        def training_step(self, batch, batch_idx):
            self.file.write("a step")
            return super().training_step(batch, batch_idx)

    module = Writes()
    with (tmp_path / "log").open("w") as module.file:
        assert len(HashCertificate(3, baseline=False).certify(module, graph()).labels) == 24
    assert not (tmp_path / "log").read_text()
