"""What reaches the weights through a real Trainer, and what the ledger says of it."""

import json
import math
import random
import warnings
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from helpers import ARCHITECTURES, Recorder, fit, make_trainer, weights
from lightning.pytorch import Callback, LightningModule, seed_everything
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from plain import Plain, loader, make_graph
from scipy import optimize, stats
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.nn import GraphSAGE, LayerNorm
from torchmetrics.classification import MulticlassAccuracy

from lightning_graphtrust import GraphTrustError, GraphTrustWarning, NodeClassifier
from lightning_graphtrust.callbacks import DifferentialPrivacy, SmoothingCertificate
from lightning_graphtrust.data import GraphDataModule
from lightning_graphtrust.privacy import randomness
from lightning_graphtrust.privacy.accounting import Ledger

LOOPS = [list(range(36))] * 2


def gaussian_epsilon(z, steps, delta=1e-5):
    """Exact for full batches (Balle and Wang 2018): the steps compose to one Gaussian mechanism."""
    mu = math.sqrt(steps) / z

    def excess(epsilon):
        return (
            stats.norm.cdf(mu / 2 - epsilon / mu) - np.exp(epsilon + stats.norm.logcdf(-mu / 2 - epsilon / mu)) - delta
        )

    return optimize.brentq(excess, 0, 1e5)


class WithSGD(Plain):
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)


class Watching(Plain):
    """Shows the test each real batch. Copies of it, which the probe runs, have lists of their own."""

    def __init__(self):
        super().__init__()
        self.trained_on, self.validated_on = [], []

    def training_step(self, batch, batch_idx):
        self.trained_on.append((batch.node_id.tolist(), batch.edge_index.tolist()))
        return super().training_step(batch, batch_idx)

    def validation_step(self, batch, batch_idx):
        self.validated_on.append(batch.node_id.tolist())
        super().validation_step(batch, batch_idx)


@pytest.mark.parametrize(("num_splits", "sensitivity"), [("singleton", 1), (4, 2)])
def test_the_noise_in_the_weights_gives_the_reported_epsilon(num_splits, sensitivity):
    data = make_graph(features=6000)
    data.x.zero_()  # The first layer then gets no gradient, so all of its movement is noise.
    module, privacy = WithSGD(6000), DifferentialPrivacy(2.0, clip_norm=0.3, num_splits=num_splits, denominator=7)
    before = module.first.lin.weight.detach().clone()
    fit(module, data, privacy, epochs=4)
    noise = (module.first.lin.weight.detach() - before).flatten() * 7 / math.sqrt(4)
    assert gaussian_epsilon(noise.std().item() / (0.3 * sensitivity), 4) == pytest.approx(
        privacy.result.epsilon, rel=0.03
    )
    assert 1.98 < privacy.result.epsilon <= 2
    assert stats.kstest(noise / noise.std(), "norm").pvalue > 1e-7


@pytest.mark.parametrize(("z", "steps"), [(300, 5), (20, 100), (3, 10), (0.7, 3), (0.05, 100)])
def test_the_ledger_never_understates_epsilon(z, steps):
    exact, reported = gaussian_epsilon(z, steps), Ledger().spend(z, 1.0, steps).epsilon(1e-5)
    assert exact <= reported <= (exact + 0.03 if exact < 100 else 2 * exact)


@pytest.mark.parametrize(("z", "rate"), [(0.8, 0.3), (0.5, 0.01)])
def test_a_sampled_step_against_the_closed_form(z, rate):
    """One step's δ is that of the Gaussian mechanism times the rate, at ε' = log(1 + (e^ε - 1) / rate)."""
    exact = math.log1p(rate * math.expm1(gaussian_epsilon(z, 1, delta=1e-5 / rate)))
    assert exact <= Ledger().spend(z, rate).epsilon(1e-5) <= exact + 0.03


@pytest.mark.parametrize("gradients", ["auto", "loop"])
def test_a_step_is_the_clipped_sum_over_labelled_training_nodes(no_noise, gradients):
    data, module = make_graph(), WithSGD(dropout=0.0)
    data.y[:3] = torch.tensor([-1, -100, 255])
    expected = weights(module)
    for node in range(3, 36):
        loss = torch.nn.functional.cross_entropy(module(data.x[[node]], data.edge_index[:, :0]), data.y[[node]])
        gradient = torch.cat([g.flatten() for g in torch.autograd.grad(loss, module.parameters())])
        expected -= gradient * min(1, 1.2 / gradient.norm()) / 1000
    fit(module, data, DifferentialPrivacy(noise_multiplier=1, clip_norm=1.2, gradients=gradients), epochs=1)
    torch.testing.assert_close(weights(module), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("arch", [arch for arch in ARCHITECTURES if arch != "label_propagation"])
def test_every_architecture_takes_the_single_pass_without_a_warning(arch):
    privacy = DifferentialPrivacy(noise_multiplier=1, num_splits=5)
    with warnings.catch_warnings():
        warnings.simplefilter("error", GraphTrustWarning)
        fit(NodeClassifier(arch=arch, hidden_channels=16), make_graph(), privacy, validate=True)
    assert privacy.result.steps == 3


def test_no_seed_replays_a_private_step():
    class Draws(Plain):
        def on_before_backward(self, loss):
            self.draws = (torch.rand(1).item(), np.random.rand(), random.random())

    runs = []
    for _ in range(2):
        seed_everything(0)
        module = Draws()
        fit(module, make_graph(), DifferentialPrivacy(noise_multiplier=1), epochs=1)
        runs.append((weights(module), module.draws, torch.rand(1).item()))
    assert (runs[0][0] != runs[1][0]).float().mean() > 0.2
    assert all(first != second for first, second in zip(runs[0][1], runs[1][1], strict=True))
    assert runs[0][2] == runs[1][2]  # The user's own stream goes on as seeded.


def test_the_secret_generator_is_not_one_of_the_32_bit_seeds():
    with randomness.secret_generators(torch.device("cpu")):
        seed, drawn = torch.initial_seed(), torch.rand(2000)
    assert not torch.equal(drawn, torch.rand(2000, generator=torch.Generator().manual_seed(seed)))
    assert stats.kstest(drawn, "uniform").pvalue > 1e-7


@pytest.mark.parametrize(
    "guard",
    [
        lambda loss: loss if loss.isfinite() else None,
        lambda loss: loss if loss.isfinite() else torch.zeros((), requires_grad=True),
        torch.nan_to_num,
    ],
)
def test_a_module_that_skips_a_batch_loses_only_the_offending_node(no_noise, guard):
    class Skips(WithSGD):
        def training_step(self, batch, batch_idx):
            batch.x = batch.x / (batch.x.sum(1, keepdim=True) + 56)
            return guard(super().training_step(batch, batch_idx))

    results = []
    for hostile in (True, False):
        torch.manual_seed(0)
        data, module = make_graph(), Skips(dropout=0.0)
        data.x[0], data.train_mask[0] = -7, hostile
        fit(module, data, DifferentialPrivacy(noise_multiplier=1, denominator=1), epochs=1)
        results.append(weights(module))
    torch.testing.assert_close(*results)


def test_training_sees_cut_training_nodes_and_validation_sees_none():
    module, data = Watching(), make_graph()
    fit(
        module,
        data,
        DifferentialPrivacy(8.0),
        EarlyStopping("val_loss"),
        ModelCheckpoint(monitor="val_loss"),
        validate=True,
    )
    assert module.trained_on == [(list(range(100, 136)), LOOPS)] * 3
    assert module.validated_on == [list(range(136, 160))] * 3


@pytest.mark.parametrize("reverse", [False, True])
def test_smoothing_noise_never_joins_two_subgraphs(reverse):
    module = Watching()
    callbacks = [DifferentialPrivacy(8.0), SmoothingCertificate(edge_noise=(0.5, 0.1))]
    fit(module, make_graph(), *(callbacks[::-1] if reverse else callbacks))
    assert [edges for _, edges in module.trained_on] == [LOOPS] * 3
    module, data = Watching(), make_graph()
    data.edge_index = data.edge_index[:, :0]
    fit(module, data, DifferentialPrivacy(8.0, num_splits=2), SmoothingCertificate(edge_noise=(0.9, 0.0)), epochs=1)
    adjacency = torch.eye(36).index_put(tuple(torch.tensor(module.trained_on[0][1])), torch.tensor(1.0))
    assert adjacency.sum() > 400 and (adjacency.matrix_power(6) == 0).any()  # Dense, yet in two components.


def test_a_later_callback_cannot_put_edges_back():
    class Rewires(Callback):
        def on_train_batch_start(self, trainer, module, batch, batch_idx):
            if trainer.global_step:
                batch.edge_index = torch.tensor([[0, 1], [1, 0]])

    module = Watching()
    fit(module, make_graph(), DifferentialPrivacy(8.0), Rewires())
    assert [edges for _, edges in module.trained_on] == [LOOPS] * 3


def test_training_stops_at_max_epsilon():
    privacy = DifferentialPrivacy(noise_multiplier=5, max_epsilon=2)
    with pytest.warns(GraphTrustWarning, match="will stop after"):
        steps = fit(Plain(), make_graph(), privacy, epochs=50).global_step
    assert gaussian_epsilon(5, steps) <= privacy.result.epsilon <= 2 < gaussian_epsilon(5, steps + 1) + 0.02
    with pytest.raises(GraphTrustError, match="would pass the privacy budget"):
        fit(Plain(), make_graph(), privacy, epochs=1)


def test_the_ledger_survives_resuming():
    fit(Plain(), make_graph(), DifferentialPrivacy(2.0), epochs=4).save_checkpoint("four.ckpt")
    with pytest.raises(GraphTrustError, match="would pass the privacy budget"):
        make_trainer(DifferentialPrivacy(2.0), epochs=8).fit(Plain(), loader(make_graph()), ckpt_path="four.ckpt")
    privacy = DifferentialPrivacy(2.0, max_epsilon=4)
    make_trainer(privacy, epochs=8).fit(Plain(), loader(make_graph()), ckpt_path="four.ckpt", weights_only=True)
    assert privacy.result.steps == 8
    assert privacy.result.epsilon == pytest.approx(2.95, abs=0.03)
    privacy.load_state_dict(torch.load("four.ckpt", weights_only=True)["callbacks"]["DifferentialPrivacy"])
    assert privacy.result.steps == 8


def test_a_checkpoint_without_a_ledger_is_refused():
    fit(Plain(), make_graph()).save_checkpoint("plain.ckpt")
    with pytest.raises(GraphTrustError, match="ledger records 0"):
        make_trainer(DifferentialPrivacy(2.0), epochs=5).fit(Plain(), loader(make_graph()), ckpt_path="plain.ckpt")


def test_a_scheduler_still_sets_the_rate():
    class Scheduled(Plain):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            return [optimizer], [torch.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: float(epoch < 2))]

    recorder = Recorder()
    fit(Scheduled(), make_graph(), DifferentialPrivacy(8.0), recorder)
    first, second, third = recorder.weights
    assert not torch.equal(first, second) and torch.equal(second, third)


def test_logs_hold_epsilon_and_nothing_computed_over_training_nodes(tmp_path):
    module, data, logger = NodeClassifier(), make_graph(), CSVLogger(tmp_path, name="", version="")
    privacy = DifferentialPrivacy(2.0, include_uncovered=True)
    trainer = fit(module, data, privacy, SmoothingCertificate(samples=50), logger=logger, validate=True)
    assert "test_accuracy" in trainer.test(module, loader(data), verbose=False)[0]
    logger.save()
    columns = (tmp_path / "metrics.csv").read_text().splitlines()[0].split(",")
    assert {name.split("_")[0] for name in columns} == {"epoch", "step", "privacy", "val"}
    assert trainer.loggers == [logger]


def test_a_module_without_forward_and_with_ordinary_hooks():
    class Wrapper(LightningModule):
        def __init__(self):
            super().__init__()
            self.model = GraphSAGE(-1, 8, 2, 3, dropout=0.5)
            self.accuracy = MulticlassAccuracy(3)

        def on_train_epoch_start(self):
            self.losses = []

        def training_step(self, batch):
            logits = self.model(batch.x, batch.edge_index)[batch.train_mask]
            self.accuracy.update(logits, batch.y[batch.train_mask])
            self.losses.append(torch.nn.functional.cross_entropy(logits, batch.y[batch.train_mask]))
            return {"loss": self.losses[-1]}

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    privacy = DifferentialPrivacy(2.0)
    with warnings.catch_warnings():
        warnings.simplefilter("error", GraphTrustWarning)
        make_trainer(privacy).fit(Wrapper(), loader(make_graph()))
    assert privacy.result.steps == 3


def test_the_result_has_the_history_and_the_ledger():
    privacy = DifferentialPrivacy(2.0)
    fit(Plain(), make_graph(), privacy, epochs=20)
    section, z = privacy.result.to_dict(), privacy.result.noise_multiplier
    assert json.loads(json.dumps(section)) == section and section["ledger"] == [[z, 1.0, 20]]
    assert [step for step, _ in section["history"]] == list(range(2, 21, 2))
    assert all(0 <= epsilon - gaussian_epsilon(z, step) < 0.02 for step, epsilon in section["history"])
    assert section["history"][-1][1] == section["epsilon"]


def test_the_three_accuracies():
    module, data, privacy = Plain(), make_graph(300), DifferentialPrivacy(noise_multiplier=0.1)
    data.x = data.x + torch.randn_like(data.x)
    fit(module, data, privacy, epochs=10).test(module, loader(data), verbose=False)

    def accuracy(graph):
        return (module.eval()(graph.x, graph.edge_index).argmax(1) == graph.y)[graph.test_mask].double().mean().item()

    expected = {
        "accuracy_without_training_nodes": accuracy(data.subgraph(~data.train_mask)),
        "accuracy_without_edges": accuracy(data.clone().update({"edge_index": data.edge_index[:, :0]})),
    }
    assert privacy.test_scores == pytest.approx(expected)


def test_a_sampled_step_never_touches_the_whole_graph():
    class Largest(TorchDispatchMode):
        """The most values that an operation has made."""

        size = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            if isinstance(result, torch.Tensor) and not func.is_view:
                self.size = max(self.size, result.numel())
            return result

    class FromTheSecondStep(Callback):
        def on_train_epoch_start(self, trainer, module):
            if trainer.current_epoch == 1:
                stack.enter_context(largest)

    largest, privacy = Largest(), DifferentialPrivacy(noise_multiplier=1, sample_rate=0.004, num_splits=3)
    with ExitStack() as stack:
        fit(Plain(), make_graph(20_000), privacy, FromTheSecondStep())
    assert 100 < largest.size < 6000  # The generator's state has 5,056 bytes, and 12,000 nodes train.


def test_a_one_cycle_schedule_plans_for_one_step_per_epoch():
    class Cycles(NodeClassifier):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            self.cycle = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, self.trainer.estimated_stepping_batches)
            return [optimizer], [{"scheduler": self.cycle, "interval": "step"}]

    module, privacy = Cycles(), DifferentialPrivacy(2.0)
    make_trainer(privacy, epochs=5).fit(module, GraphDataModule(make_graph(), num_neighbors=[2], batch_size=4))
    assert module.cycle.total_steps == module.cycle.last_epoch == privacy.result.steps == 5


@pytest.mark.parametrize("gradients", ["auto", "loop"])
def test_no_hook_sees_a_raw_gradient(gradients):
    class Logs(Callback):
        def on_before_optimizer_step(self, trainer, module, optimizer):
            seen.extend(parameter.grad.abs().max().item() for parameter in module.parameters())

    module, seen, data = Plain(), [], make_graph()
    module.first.lin.weight.register_hook(lambda gradient: seen.append("hook"))
    with pytest.warns(GraphTrustWarning, match="wandb.watch"):
        fit(module, data, DifferentialPrivacy(2.0, gradients=gradients), Logs(), epochs=2)
    assert seen == [0] * 8
    module.loss(data, data.train_mask).backward()
    assert seen[-1] == "hook"


@pytest.mark.parametrize("norm", [torch.nn.LayerNorm(8), LayerNorm(8, mode="node")])
def test_layer_norms_and_reused_layers_take_the_single_pass(norm):
    class Normed(Plain):
        def forward(self, x, edge_index):
            return self.second(self.norm(self.first(self.first(x, edge_index).relu_(), edge_index)), edge_index)

    module, privacy = Normed(), DifferentialPrivacy(noise_multiplier=1, num_splits=4)
    module.norm = norm
    with warnings.catch_warnings():
        warnings.simplefilter("error", GraphTrustWarning)  # The probe has then compared it with the loop.
        fit(module, make_graph(), privacy, epochs=1)
    assert privacy.result.steps == 1
