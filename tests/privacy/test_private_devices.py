"""More processes, or a GPU, change neither the weights nor ε."""

import os
from unittest import mock

import pytest
import torch
from collection import rings_and_stars
from helpers import DDP, make_trainer, on_two_ranks, weights
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping
from plain import Plain, loader, make_graph

from lightning_graphtrust import GraphClassifier, GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import DifferentialPrivacy
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.data import GraphCollectionDataModule, GraphDataModule


def users():
    return Plain(dropout=0.0), loader(make_graph())


def sampled():
    return NodeClassifier(8, 3, "gat", 8, dropout=0.0), GraphDataModule(make_graph(), num_neighbors=[2], batch_size=4)


def collection():
    return GraphClassifier(hidden_channels=8, dropout=0.0), GraphCollectionDataModule(rings_and_stars(), batch_size=4)


CASES = {
    "singletons": (users, {}),
    "sampled splits": (sampled, {"num_splits": 5, "sample_rate": 0.7}),
    "an idle rank in the loop": (users, {"num_splits": 1, "gradients": "loop"}),
    "whole graphs": (collection, {"sample_rate": 0.5}),
}


def train(replay, case, **settings):
    replay()
    make, arguments = CASES[case]
    (module, data), privacy = make(), DifferentialPrivacy(noise_multiplier=0.5, **arguments)
    steering = [] if make is users else [EarlyStopping("val_loss")]
    make_trainer(privacy, *steering, **settings).fit(module, data)
    make_trainer(privacy, **settings).test(module, data, verbose=False)
    return weights(module), privacy.result, privacy.test_scores


def assert_same(first, second, tolerance=1e-6):
    torch.testing.assert_close(first[0], second[0], rtol=0, atol=tolerance)
    assert first[1].steps == 3 and first[1:] == second[1:]


class Watching(Plain):
    def __init__(self):
        super().__init__()
        self.register_buffer("unseeded", torch.rand(3) + Ranks.current().rank)

    def on_before_backward(self, loss):
        self.drawn = self.batch_ids

    def training_step(self, batch, batch_idx):
        self.batch_ids = batch.node_id.tolist()
        return super().training_step(batch, batch_idx)


class Gathers(Plain):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index) + 0 * self.all_gather(x.sum()).sum()


def refusal(module, data):
    with pytest.raises(GraphTrustError) as refused:
        make_trainer(DifferentialPrivacy(2.0), **DDP).fit(module, loader(data))
    return str(refused.value)


def test_two_processes_equal_one(replay):
    def in_each_process():
        results = {case: train(replay, case, **DDP) for case in CASES}
        rank, module = Ranks.current().rank, Watching()
        make_trainer(DifferentialPrivacy(2.0, independent_weights=True), epochs=1, **DDP).fit(
            module, loader(make_graph())
        )
        return results, module.drawn, refusal(Plain(), make_graph(seed=rank)), refusal(Gathers(), make_graph())

    first, second = on_two_ranks(in_each_process)
    for case in CASES:
        assert_same(first[0][case], train(replay, case))
        assert_same(first[0][case], second[0][case], tolerance=0)
    assert len(first[1]) == 18 and sorted(first[1] + second[1]) == list(range(100, 136))
    for _, _, other_data, gathering in (first, second):
        assert "hold different data" in other_data and "calls allgather" in gathering


def test_spawned_processes_send_the_ledger_home(replay):
    with mock.patch.dict(os.environ):  # Lightning leaves the job's address there.
        spawned = train(replay, "singletons", strategy="ddp_fork", devices=2)
    assert_same(spawned, train(replay, "singletons"))


@pytest.mark.cuda
@pytest.mark.parametrize("case", CASES)
def test_a_gpu_equals_the_cpu(replay, case):
    on_gpu, on_cpu = train(replay, case, accelerator="cuda", devices=1), train(replay, case)
    torch.testing.assert_close(on_gpu[0].cpu(), on_cpu[0], rtol=0, atol=1e-4)
    assert on_gpu[1] == on_cpu[1]


@pytest.mark.cuda
def test_the_graph_stays_on_the_gpu_and_its_generator_is_secret():
    class Watches(Callback):
        def __init__(self):
            self.arrived, self.drawn = [], []

        def on_train_batch_start(self, trainer, module, batch, batch_idx):
            self.arrived.append(batch.num_nodes)

        def on_before_backward(self, trainer, module, loss):
            self.drawn.append(torch.rand((), device=loss.device).item())

    runs = [Watches(), Watches()]
    for watches in runs:
        torch.manual_seed(0)
        make_trainer(DifferentialPrivacy(2.0), watches, accelerator="cuda", devices=1).fit(*users())
    assert runs[0].arrived == [60, 2, 2] and len({*runs[0].drawn, *runs[1].drawn}) == 6
