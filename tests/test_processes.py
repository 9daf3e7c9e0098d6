"""Plain training and the command line in two real gloo processes. Each guarantee's folder has its own such tests."""

import json
import os
import shutil
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch
from collection import rings_and_stars
from helpers import DDP, make_trainer, on_two_ranks, weights
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.strategies import DDPStrategy, ModelParallelStrategy
from plain import Plain, make_graph
from torch_geometric.loader import DataLoader

from lightning_graphtrust import GraphClassifier, GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import (
    DifferentialPrivacy,
    HashCertificate,
    PageRankCertificate,
    ShardedUnlearning,
    SmoothingCertificate,
)
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.data import (
    CitationDataModule,
    EvolvingDataModule,
    GraphCollectionDataModule,
    GraphDataModule,
    SocialDataModule,
    SyntheticDataModule,
    TableDataModule,
)

FIT = "fit --data.num_nodes 200 --trainer.max_epochs 3 --model.dropout 0 --trainer.accelerator cpu"
GUARANTEES = "--unlearning.num_shards 3 --smoothing.samples 60 --smoothing.seed 0"
FORKED = "--trainer.devices 2 --trainer.strategy ddp_fork"
TRAINING_NODES = " ".join(map(str, SyntheticDataModule(200).graph.train_mask.nonzero().view(-1)[:6].tolist()))


def report(folder):
    return json.loads(Path(folder, "report.json").read_bytes())


def test_two_processes_train_and_score_as_one():
    def job(**devices):
        torch.manual_seed(0)
        module, data, trainer = NodeClassifier(128, 5, dropout=0.0), SyntheticDataModule(200), make_trainer(**devices)
        trainer.fit(module, data)
        # The sampler pads three graphs to four, and the fourth must not count.
        several = DataLoader([make_graph(features=128, seed=seed) for seed in range(3)])
        return weights(module), [trainer.test(module, each, verbose=False)[0] for each in (data, several)]

    alone, expected = job()
    for trained, scores in on_two_ranks(lambda: job(**DDP)):
        torch.testing.assert_close(trained, alone)
        assert scores == [pytest.approx(each) for each in expected]


def test_every_datamodule_trains_whole_or_sampled_and_counts_each_test_node_once(real_data):
    nodes = pd.DataFrame({"id": range(61), "a": torch.rand(61), "label": torch.arange(61) % 2, "time": range(61)})
    tables = {"nodes": nodes, "edges": pd.DataFrame({"source": range(60), "target": range(1, 61)})}
    makers = [
        partial(GraphDataModule, make_graph()),
        partial(SyntheticDataModule, 200),
        partial(CitationDataModule, "Cora", "public"),
        partial(SocialDataModule, "NBA"),
        partial(TableDataModule, **tables),
        partial(EvolvingDataModule, **tables, val_from=30, test_from=45, snapshot_every=10),
    ]
    makers += [partial(make, num_neighbors=[2, 2], batch_size=32) for make in makers]
    makers.append(partial(GraphCollectionDataModule, rings_and_stars(47), batch_size=4))

    def classifier(data):
        return (GraphClassifier if isinstance(data, GraphCollectionDataModule) else NodeClassifier)(hidden_channels=8)

    def job(make):
        module, trainer = classifier(data := make()), make_trainer(epochs=2, **DDP)
        trainer.fit(module, data)
        return module.state_dict(), trainer.test(module, data, verbose=False)[0]

    for make, *ranks in zip(makers, *on_two_ranks(lambda: list(map(job, makers))), strict=True):
        module, trainer = classifier(data := make()), make_trainer()
        trainer.validate(module, data, verbose=False)  # Builds it.
        module.load_state_dict(ranks[0][0])
        torch.testing.assert_close(ranks[0][0], ranks[1][0], rtol=0, atol=0)
        assert ranks[0][1] == ranks[1][1] == pytest.approx(trainer.test(module, data, verbose=False)[0], abs=1e-5)


def test_a_network_that_only_the_workers_would_have_is_refused():
    with pytest.raises(Exception, match="Set in_channels and num_classes"):
        make_trainer(strategy="ddp_fork", devices=2).fit(NodeClassifier(), SyntheticDataModule(50))


def test_a_failure_on_one_rank_raises_on_both():
    def job():
        ranks = Ranks.current()
        try:
            with ranks.together():
                1 / (1 - ranks.rank)
        except Exception as error:
            return str(error)

    assert on_two_ranks(job) == ["Process 1 failed: ZeroDivisionError: division by zero", "division by zero"]


class DeepSpeedStrategy(DDPStrategy):
    """Lightning's extends DDPStrategy too, but cannot be built without the package."""


@pytest.mark.parametrize(
    "callback",
    [lambda: DifferentialPrivacy(2.0), SmoothingCertificate, HashCertificate, PageRankCertificate, ShardedUnlearning],
)
def test_sharded_strategies_and_loss_scaling_are_refused_by_name(callback):
    scaling = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
    for settings, name in (
        ({"strategy": ModelParallelStrategy()}, "ModelParallelStrategy"),
        ({"strategy": DeepSpeedStrategy()}, "DeepSpeedStrategy"),
        ({"plugins": [scaling]}, "16-mixed"),
    ):
        guarantee = callback()
        with pytest.raises(GraphTrustError, match=name):
            guarantee.setup(make_trainer(guarantee, devices=1, **settings), Plain(), "fit")


def assert_same_outcome(first, second):
    first, second = report(first), report(second)
    assert first["test"] == pytest.approx(second["test"])
    for name in ("weights_digest", "certified_accuracy", "stale"):
        assert first["certificates"]["smoothing"][name] == second["certificates"]["smoothing"][name]


def test_every_command_gives_the_same_in_two_processes(graphtrust):
    for folder, devices in (("one", ""), ("two", FORKED)):
        graphtrust(f"{FIT} {GUARANTEES} {devices} --run_dir {folder}")
        graphtrust(f"forget --nodes {TRAINING_NODES} {devices} --run_dir {folder}")
        graphtrust(f"certify {devices} --run_dir {folder}")
        graphtrust(f"predict {devices} --run_dir {folder} --out {folder}.csv")
    assert_same_outcome("one", "two")
    assert Path("one.csv").read_text() == Path("two.csv").read_text()
    assert "bit for bit" in graphtrust("verify --run_dir two").out  # On one device again.


def test_a_mistake_in_two_processes_gets_its_message(graphtrust):
    graphtrust(f"{FIT} --run_dir a")
    error = graphtrust(f"{FIT} {FORKED} --run_dir a", status=1).err
    assert "already holds a run" in error.splitlines()[-1] and "Traceback" not in error


@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_the_real_launchers(strategy):
    line = f"{FIT} --privacy.epsilon 4 --smoothing.samples 40 --trainer.devices 2 --trainer.strategy {strategy}"
    done = subprocess.run(
        [sys.executable, "-m", "lightning_graphtrust", *line.split()], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert "warn" not in done.stderr.lower() and done.stdout.count("report.html") == 1
    assert [path.name for path in Path("runs").iterdir()] == ["1"]
    assert 3.9 < report("runs/1")["privacy"]["epsilon"] <= 4 and report("runs/1")["certificates"]


def test_two_torchrun_nodes_without_a_shared_folder(graphtrust):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    nodes = []
    for rank in range(2):
        Path(f"node{rank}").mkdir()
        launcher = f"--nnodes 2 --node-rank {rank} --nproc-per-node 1 --master-addr 127.0.0.1 --master-port {port}"
        line = f"-m torch.distributed.run {launcher} -m lightning_graphtrust {FIT} {GUARANTEES} --run_dir run"
        command = [sys.executable, *line.split(), "--trainer.num_nodes", "2", "--trainer.strategy", "ddp"]
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else None
        nodes.append(subprocess.Popen(command, cwd=f"node{rank}", env=environment, stderr=subprocess.PIPE, text=True))
    try:
        for node in nodes:
            errors = node.communicate(timeout=300)[1]
            assert node.returncode == 0, errors
    finally:
        for node in nodes:
            node.terminate()
    assert not list(Path("node1").iterdir())
    shutil.move("node0/run", "two")
    graphtrust(f"{FIT} {GUARANTEES} --run_dir one")
    assert_same_outcome("one", "two")
