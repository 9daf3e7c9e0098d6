"""What LightningCLI's users expect of fit, and what it says of its score."""

import csv
import io
import json
from pathlib import Path

import pytest
import torch
from other_tasks import Targets
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from lightning_graphtrust import NodeClassifier
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.task import Task
from lightning_graphtrust.data import SyntheticDataModule
from lightning_graphtrust.models import load_exported
from lightning_graphtrust.models.references import reference_scores

FIT = "fit --data.num_nodes 200 --data.num_features 16 --trainer.max_epochs 3"
SGD = "--optimizer SGD --optimizer.lr 0.5 --lr_scheduler StepLR --lr_scheduler.step_size 1 --lr_scheduler.gamma 0.5"


def report(folder="runs/1"):
    return json.loads(Path(folder, "report.json").read_bytes())


def references(folder="runs/1"):
    (claim,) = (each for each in report(folder)["claims"] if each["kind"] == "test")
    return {each["name"]: each["value"] for each in claim["figures"] if each["name"].startswith("reference")}


def test_the_chosen_optimizer_and_scheduler_train_as_a_plain_loop_does(graphtrust):
    graphtrust(f"{FIT} --model.arch linear {SGD}")
    graph, expected = SyntheticDataModule(200, 16).graph, NodeClassifier(16, 5, "linear")
    for rate in (0.5, 0.25, 0.125):
        logits = expected(graph.x, graph.edge_index)[graph.train_mask]
        (weight,) = expected.parameters()
        weight.data -= (
            rate * torch.autograd.grad(torch.nn.functional.cross_entropy(logits, graph.y[graph.train_mask]), weight)[0]
        )
    torch.testing.assert_close(torch.load("runs/1/model.ckpt")["state_dict"], expected.state_dict())
    assert "cannot change" in graphtrust("test --run_dir runs/1 --optimizer.lr 1", status=1).err


def test_shards_retrain_with_the_chosen_optimizer(graphtrust):
    for name, flags in (("own", ""), ("chosen", SGD)):
        graphtrust(f"{FIT} --model.arch linear --unlearning.num_shards 2 {flags} --run_dir {name}")
    assert report("own")["test"]["loss"] != report("chosen")["test"]["loss"]
    graphtrust("forget --run_dir chosen --nodes 1 2 3 4")
    assert "bit for bit" in graphtrust("verify --run_dir chosen").out


@pytest.mark.parametrize("privacy", ["", "--privacy.noise_multiplier 20"])
def test_the_best_weights_are_tested_served_and_exported(graphtrust, privacy):
    graphtrust(f"{FIT} --trainer.max_epochs 12 --model.lr 3 --keep best {privacy}")
    with next(Path("runs/1/logs").rglob("metrics.csv")).open() as file:
        scores = [float(row["val_accuracy"]) for row in csv.DictReader(file) if row["val_accuracy"]][:12]
    checkpoint = torch.load("runs/1/model.ckpt")
    assert checkpoint["epoch"] == scores.index(max(scores))
    assert report()["validation"]["accuracy"] == pytest.approx(max(scores))
    assert not privacy or report()["privacy"]["steps"] == 12  # Every step took part in the choice.
    assert not Path("runs/1/checkpoints").exists()
    graphtrust("test --run_dir runs/1 --ckpt_path best")
    assert "own weights" in graphtrust("test --run_dir runs/1 --ckpt_path last", status=1).err
    graphtrust("export --run_dir runs/1 --out model")
    torch.testing.assert_close(load_exported("model").state_dict(), checkpoint["state_dict"])


def test_fit_says_when_the_model_has_learnt_nothing(graphtrust):
    graph = SyntheticDataModule(200, 16).graph
    commonest = float(graph.y[graph.test_mask].bincount().max() / graph.test_mask.sum())
    idle = graphtrust(f"{FIT} --model.arch linear --model.class_weights [1,1,1,1,1e9] --trainer.max_epochs 1").out
    assert "no better than the commonest class" in idle and f"{commonest:.1%} for the commonest class" in idle
    trained = " ".join(graphtrust(f"{FIT} --trainer.max_epochs 60").out.split())
    assert "no better" not in trained and "for a linear model without edges" in trained
    private = graphtrust(f"{FIT} --privacy.noise_multiplier 5").out
    assert "for this model without edges" in " ".join(private.split())
    assert references("runs/3") == {"reference_constant": pytest.approx(commonest)}


def test_the_edge_free_reference_is_logistic_regression_on_the_training_rows():
    x, split = torch.randn(300, 4) * torch.tensor([1e3, 1, 1e-3, 1]), torch.arange(300) < 200
    y = (x[:, 2] * 1e3 + x[:, 1] + torch.randn(300) / 2 > 0).long()
    graph = Graph(torch.zeros(2, 0, dtype=torch.long), {"x": x, "y": y, "train_mask": split, "test_mask": ~split})
    scaled = StandardScaler().fit(x[split].numpy()).transform(x.numpy())
    expected = LogisticRegression().fit(scaled[:200], y[split].numpy()).score(scaled[200:], y[~split].numpy())
    assert reference_scores(Task("node", "binary", 2), graph, graph)["edge_free"] == pytest.approx(expected, abs=0.011)


@pytest.mark.parametrize(
    ("kind", "score", "columns"),
    [("regression", "R²", ["value"]), ("multilabel", "AUROC", ["label_0", "label_1", "p_0", "p_1"])],
)
def test_values_and_several_labels_are_scored_and_predicted(graphtrust, kind, score, columns):
    flags = f"--model other_tasks.Linear --model.kind {kind} --data other_tasks.Targets --data.kind {kind}"
    printed = graphtrust(f"fit {flags} --trainer.max_epochs 20").out
    assert f"Test        {score}" in printed and "for a constant answer" in printed
    rows = list(csv.DictReader(io.StringIO(graphtrust("predict --run_dir runs/1").out)))
    assert list(rows[0]) == ["id", *columns]
    found = torch.tensor([float(row[columns[0]]) for row in rows])
    wanted = Targets(kind).data
    by_id = wanted.y[torch.tensor([int(row["id"]) for row in rows]) - wanted.node_id[0], 0]
    assert torch.corrcoef(torch.stack([found, by_id]))[0, 1] > 0.7
