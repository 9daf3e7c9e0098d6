"""arch="auto" on generated tables, each of which only some candidates can learn."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import make_trainer

from lightning_graphtrust import GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import DifferentialPrivacy, ShardedUnlearning
from lightning_graphtrust.data import TableDataModule
from lightning_graphtrust.models import load_exported

FIT = "fit --data TableDataModule --data.nodes n.csv --data.edges e.csv --trainer.max_epochs 30 --run_dir a"
NODES = 300


def tables(kind):
    random, label = np.random.default_rng(0), np.arange(NODES) % 3
    nodes, ends = pd.DataFrame({"id": np.arange(NODES), "label": label}), random.integers(NODES, size=(4000, 2))
    if kind == "no features":
        ends = ends[(label[ends[:, 0]] == label[ends[:, 1]]) | (random.random(len(ends)) < 0.05)]
    elif kind == "misleading edges":
        words = random.random((NODES, 150)) < 0.05 + 0.2 * (np.arange(150) % 3 == label[:, None])
        nodes = nodes.join(pd.DataFrame(words).add_prefix("w"))
    else:
        nodes = nodes.assign(small=(label + random.normal(0, 0.2, NODES)) / 1000, large=random.lognormal(12, 2, NODES))
    return nodes, pd.DataFrame(ends, columns=["source", "target"])


def write(kind):
    for frame, name in zip(tables(kind), ("n.csv", "e.csv"), strict=True):
        frame.to_csv(name, index=False)


def report():
    return json.loads(Path("a/report.json").read_bytes())


@pytest.mark.parametrize("kind", ["no features", "misleading edges", "different scales"])
def test_tables_get_a_model_that_suits_them(graphtrust, kind):
    write(kind)
    printed = graphtrust(FIT).out
    arch = report()["config"]["model.arch"]
    assert report()["test"]["accuracy"] > 0.9 and f"auto took {arch}" in printed
    graphtrust("export --run_dir a --out model")
    assert (
        load_exported("model").hparams.arch == NodeClassifier.load_from_checkpoint("a/model.ckpt").hparams.arch == arch
    )


@pytest.mark.parametrize(
    ("flags", "arch"),
    [("--unlearning.num_shards 2", "ridge"), ("--model.lr 0.1", "gcn"), ("--pagerank.local_budget 1", "ppnp")],
)
def test_other_flags_decide_without_a_trial(graphtrust, monkeypatch, flags, arch):
    monkeypatch.delattr("lightning_graphtrust.models.selection.best_of")
    write("different scales")
    graphtrust(f"{FIT} --trainer.max_epochs 1 {flags}")
    assert report()["config"]["model.arch"] == arch


def test_the_test_labels_have_no_part_in_the_choice():
    choices = []
    for shift in (0, 1):
        data, module = TableDataModule(*tables("misleading edges")), NodeClassifier(arch="auto")
        data.graph.y[data.graph.test_mask] = (data.graph.y[data.graph.test_mask] + shift) % 3
        make_trainer(epochs=10).fit(module, data)
        choices.append(module.choice)
    assert choices[0] == choices[1] and list(choices[0].scores) == ["ridge", "gcn", "sage", "mlp"]


def test_privacy_and_unlearning_try_nothing_in_a_users_trainer(monkeypatch):
    monkeypatch.delattr("lightning_graphtrust.models.selection.best_of")
    for callback in (DifferentialPrivacy(noise_multiplier=5), ShardedUnlearning()):
        module = NodeClassifier(arch="auto")
        make_trainer(callback, epochs=1).fit(module, TableDataModule(*tables("different scales")))
        assert module.choice.scores is None and callback.result
    with pytest.raises(GraphTrustError, match="not built"):
        NodeClassifier(2, 2, arch="auto")(torch.ones(1, 2), torch.zeros(2, 0, dtype=torch.long))
