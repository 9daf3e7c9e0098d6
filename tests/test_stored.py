"""What earlier releases stored still opens. The runs are of a generated graph, and their key is all zeros."""

import io
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

from lightning_graphtrust import NodeClassifier
from lightning_graphtrust.callbacks import ShardedUnlearning
from lightning_graphtrust.models import load_exported

STORED = Path(__file__).with_name("stored")
RUNS = [(path.parent.parent, path.parent.name) for path in sorted(STORED.glob("*/*/config.yaml"))]


def named(value):
    return getattr(value, "name", value)


@pytest.fixture(autouse=True, params=sorted(STORED.iterdir()), ids=named)
def stored(request, tmp_path):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)


def report(run):
    return json.loads(Path(run, "report.json").read_bytes())


@pytest.mark.parametrize(("stored", "run"), RUNS, indirect=["stored"], ids=named)
def test_a_run_predicts_as_it_did_and_has_its_page(graphtrust, run):
    predicted = pd.read_csv(io.StringIO(graphtrust(f"predict --plain --include_uncovered --run_dir {run}").out))
    pd.testing.assert_frame_equal(predicted, pd.read_csv(f"{run}.csv"), atol=1e-5)
    graphtrust(f"report --run_dir {run}")
    assert Path(run, "report.html").is_file()


def test_a_private_run_keeps_its_certificate_and_resumes_its_ledger(graphtrust):
    before = report("private")
    graphtrust("test --run_dir private")
    assert report("private")["certificates"]["edge_hash"].items() >= before["certificates"]["edge_hash"].items()
    graphtrust("fit -c private/config.yaml --ckpt_path private/model.ckpt --trainer.max_epochs 8 --run_dir more")
    assert report("more")["privacy"]["ledger"] == [[*before["privacy"]["ledger"][0][:2], 8]]


def test_a_store_keeps_its_tombstones_and_extends_its_chain(graphtrust):
    [receipt] = report("sharded")["unlearning"]["receipts"]
    assert "forgotten already" in graphtrust("forget --run_dir sharded --nodes 3").out
    graphtrust("forget --run_dir sharded --nodes 4")
    graphtrust("repartition --run_dir sharded")  # Another processor need not give the stored bits.
    assert "bit for bit" in graphtrust("verify --run_dir sharded").out
    first, second, _ = report("sharded")["unlearning"]["receipts"]
    assert first == receipt and second["previous"] == receipt["signature"]


@pytest.mark.parametrize("stored", [STORED / "format_2"], indirect=True, ids=named)
def test_stores_without_shards_keep_their_student_and_take_requests(graphtrust):
    predicted = pd.read_csv(io.StringIO(graphtrust("predict --run_dir class_sums").out))
    pd.testing.assert_frame_equal(predicted, pd.read_csv("distilled.csv"), atol=1e-5)
    for run in ("class_sums", "ridge"):
        graphtrust(f"forget --run_dir {run} --nodes 11")
        assert "2 receipt" in graphtrust(f"verify --run_dir {run}").out


def test_an_export_loads():
    graph = ShardedUnlearning.open("sharded/store", NodeClassifier(hidden_channels=4)).graph
    expected = torch.tensor(pd.read_csv("sharded.csv").filter(like="p_").to_numpy(), dtype=torch.float32)
    torch.testing.assert_close(load_exported("export")(graph.x, graph.edge_index).exp(), expected, atol=1e-5, rtol=0)
