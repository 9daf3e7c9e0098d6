"""Shards on several processes and on CUDA."""

import os
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from helpers import DDP, fit, make_trainer, on_two_ranks, same_bits
from plain import Plain, loader, make_graph
from torch import distributed
from torchmetrics import MeanMetric

from lightning_graphtrust import GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import DifferentialPrivacy, ShardedUnlearning
from lightning_graphtrust.core.hashing import digest

GUIDE = {"num_shards": 3, "partition": "gpfb_sr", "repair": "mixup", "aggregate": "similarity"}
FORK = {"strategy": "ddp_fork", "devices": 2}
TRAINED = []


class Measured(Plain):
    """A metric and a logged value would each wait for the other rank, if a shard let them."""

    def __init__(self):
        super().__init__()
        self.mean_loss = MeanMetric()

    def training_step(self, batch, batch_idx):
        loss = super().training_step(batch, batch_idx)
        self.mean_loss.update(loss.detach())
        self.log("loss", self.mean_loss.compute(), sync_dist=True, batch_size=1)
        return loss

    def on_train_end(self):
        TRAINED.append(1)


def bits(callback):
    return digest(callback.ensemble.state_dict())


def fails_on_rank_1(how):
    return lambda *_: distributed.get_rank() == 1 and how()


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())


def test_two_ranks_without_a_shared_folder_equal_one_process():
    def history(**devices):
        data, callback = make_graph(), ShardedUnlearning("store", **GUIDE)
        fit(Measured(), data, callback, **devices)
        steps = [bits(callback)]
        callback.forget([101, 102, 150])
        steps += [bits(callback), make_trainer(**devices).test(callback.ensemble, loader(data), verbose=False)]
        with pytest.raises(GraphTrustError, match="no node with id"):
            callback.forget([999])
        assert callback.result.requests == 1
        TRAINED.clear()
        later = ShardedUnlearning.open("store", Measured(), trainer=make_trainer(**devices))
        receipt = later.forget(range(103, 112))
        steps += [bits(later), receipt.shards_retrained, later.graph.num_nodes, later.result.shard_sizes]
        return steps, len(TRAINED), later.verify().tensors

    def alone_in_a_folder():
        os.chdir(Path(f"rank{distributed.get_rank()}").resolve())
        steps, trained, _ = history(**DDP)

        callback = ShardedUnlearning.open("store", Measured(), trainer=make_trainer(**DDP))
        ensemble, data = callback.ensemble, make_graph()
        with pytest.MonkeyPatch.context() as patch, pytest.raises(GraphTrustError, match=r"ZeroDivision.*stays open"):
            patch.setattr(Measured, "on_train_start", fails_on_rank_1(lambda: 1 / 0), raising=False)
            callback.forget(range(112, 120))
        with pytest.raises(GraphTrustError, match="interrupted"):
            ensemble(data.x, data.edge_index)
        assert callback.forget(range(112, 120)).number == callback.verify().receipts == 3
        assert callback._served.model.store.node_key not in pickle.dumps(callback.ensemble)
        return steps, trained

    Path("rank0").mkdir()
    Path("rank1").mkdir()
    expected = history()[0]
    assert on_two_ranks(alone_in_a_folder) == [(expected, 2), (expected, 1)]
    assert not list(Path("rank1").iterdir())


def test_spawned_processes_hand_the_store_to_the_main_one(environment):
    data, module, spawned, single = (
        make_graph(),
        NodeClassifier(),
        ShardedUnlearning(**GUIDE),
        ShardedUnlearning(**GUIDE),
    )
    fit(module, data, spawned, **FORK)
    fit(NodeClassifier(), data, single)
    ensemble = spawned.ensemble
    assert same_bits(ensemble, single.ensemble)
    spawned.forget([101, 102], trainer=make_trainer(**FORK))
    single.forget([101, 102])
    assert same_bits(ensemble, single.ensemble)
    with pytest.raises(GraphTrustError, match="untrained template"):
        make_trainer().test(module, loader(data))
    copy = pickle.loads(pickle.dumps(spawned))  # As ddp_spawn sends it.
    assert same_bits(copy.ensemble, ensemble) and copy.ensemble.tombstones.covers("101")


@pytest.mark.filterwarnings("ignore:Each private shard")
def test_the_ledger_follows_requests_after_a_spawned_private_fit(environment):
    privacy, callback = DifferentialPrivacy(2.0, max_epsilon=3.2), ShardedUnlearning(num_shards=2)
    fit(Plain(), make_graph(), privacy, callback, **FORK)
    assert 1.9 < privacy.result.epsilon <= 2
    callback.forget([101])
    assert privacy.result.epsilon == pytest.approx(2.95, abs=0.03)


def test_a_rank_that_dies_leaves_the_store_whole(environment, monkeypatch):
    callback, fresh, data = ShardedUnlearning("store", 2), ShardedUnlearning(num_shards=2), make_graph()
    fit(Plain(), data, callback)
    with monkeypatch.context() as patch, pytest.raises(Exception, match=r"exit code 9|was lost"):
        patch.setattr(Plain, "on_train_start", fails_on_rank_1(lambda: os._exit(9)))
        callback.forget(range(100, 110), trainer=make_trainer(**FORK))
    fit(Plain(), data.subgraph(torch.arange(10, 60)), fresh)
    assert same_bits(callback.ensemble, fresh.ensemble) and callback.verify().receipts == 1


@pytest.mark.cuda
@pytest.mark.parametrize("arch", ["gcn", "sage", "gat"])
def test_forgetting_is_exact_on_cuda(arch):
    def fitted(data):
        callback = ShardedUnlearning(num_shards=3, repair="mixup", aggregate="similarity")
        fit(NodeClassifier(arch=arch), data, callback, accelerator="cuda", devices=1, epochs=10)
        return callback

    data = make_graph(600)
    callback = fitted(data)
    callback.forget([100])
    assert bits(callback) == bits(fitted(data.subgraph(torch.arange(1, 600)))) and callback.verify().replayed
    assert make_trainer(accelerator="cuda", devices=1).test(callback.ensemble, loader(data))[0]["test_accuracy"] > 0.5


def test_a_request_file_and_a_repartition_from_the_command_line(graphtrust, environment):
    def objects(folder):
        return {path.read_bytes() for path in Path(folder, "store/objects").iterdir()}

    graphtrust("fit --data.num_nodes 100 --unlearning.num_shards 3 --trainer.max_epochs 2 --run_dir one")
    shutil.copytree("one", "two")
    Path("requests.csv").write_text("id\n" + "\n".join(map(str, range(12))))
    forked = "--trainer.devices 2 --trainer.strategy ddp_fork --trainer.accelerator cpu"
    for line in ("forget --requests requests.csv", "repartition --partition gpfb_fast"):
        before = objects("two")
        graphtrust(f"{line} --run_dir one")
        graphtrust(f"{line} --run_dir two {forked}")
        assert objects("one") == objects("two") != before
    assert "no node with id 'x'" in graphtrust(f"forget --nodes x --run_dir two {forked}", status=1).err
