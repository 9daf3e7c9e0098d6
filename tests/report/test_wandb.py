"""The real client runs offline, and the tests read back what it would upload."""

import csv
import json
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import wandb
import yaml
from pages import Page
from wandb.proto.wandb_internal_pb2 import Record

FIT = "fit --data.num_nodes 1237 --data.num_features 16 --model.arch linear --trainer.max_epochs 3"
GUARANTEES = "--smoothing.samples 50 --unlearning.num_shards 2"
PRIVACY = "--privacy.noise_multiplier 5 --privacy.max_epsilon 9"
WANDB = "-c callbacks/wandb.yaml"
BLOCK, HEADER = 32768, 7


@pytest.fixture(autouse=True)
def offline_client(tmp_path, monkeypatch):
    for name in ("DATA", "CACHE", "CONFIG"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "client"))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    yield
    wandb.teardown()


def records(path):
    """The client's log has LevelDB's framing: blocks of chunks, of which kinds 1 and 4 end a record."""
    content, at, pending = path.read_bytes(), HEADER, b""
    while at + HEADER <= len(content):
        if BLOCK - at % BLOCK < HEADER:
            at += BLOCK - at % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", content, at)
        pending += content[at + HEADER : at + HEADER + length]
        at += HEADER + length
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


class Recorded:
    def __init__(self, folder):
        self.records = list(records(next(folder.glob("*.wandb"))))
        self.kinds = {record.WhichOneof("record_type") for record in self.records}
        self.run = self.records_of("run")[0]
        self.config = [
            (item.key, json.loads(item.value_json))
            for config in (self.run.config, *self.records_of("config"))
            for item in config.update
            if item.key not in ("", "_wandb")
        ]
        self.history = {
            item.key or item.nested_key[0]: json.loads(item.value_json)
            for history in self.records_of("history")
            for item in history.item
        }
        self.files = {
            entry.path: Path(entry.local_path).read_bytes()
            for artifact in self.records_of("artifact")
            for entry in artifact.manifest.contents
        }
        self.files |= {path.name: path.read_bytes() for path in (folder / "files").rglob("*") if path.is_file()}
        pictures = Page(self.files.get("report.html", b"")).pictures
        self.everything = "\n".join([*map(str, self.records), *map(bytes.decode, self.files.values()), *pictures])

    def records_of(self, kind):
        return [getattr(record, kind) for record in self.records if record.HasField(kind)]


def recorded():
    return [Recorded(folder) for folder in sorted(Path("wandb").glob("offline-run-*"), key=lambda p: p.stat().st_mtime)]


def report_of(folder):
    return json.loads(Path(folder, "report.json").read_bytes())


def test_a_run_has_its_config_once_the_metrics_of_the_csv_logger_its_charts_and_its_report(graphtrust):
    """https://github.com/Lightning-AI/pytorch-lightning/issues/19728"""
    graphtrust(f"{FIT} {GUARANTEES} {WANDB} --model.lr 0.07 --run_dir a")
    graphtrust(f"{FIT} --smoothing.samples 50 --smoothing.seed 0 {WANDB} --model.lr 0.03 --run_dir b")
    graphtrust(f"{FIT} --smoothing.samples 50 --smoothing.seed 0 --model.lr 0.03 --run_dir csv")
    sharded, second = sorted(recorded(), key=lambda run: -dict(run.config)["model.lr"])
    assert sharded.run.run_id != second.run.run_id
    for run, lr in ((sharded, 0.07), (second, 0.03)):
        assert [(key, value) for key, value in run.config if key.endswith("lr")] == [("model.lr", lr)]
        assert dict(run.config)["model.in_channels"] == 16
        assert [record.exit_code for record in run.records_of("exit")] == [0]

    curve = report_of("a")["certificates"]["smoothing"]["certified_accuracy"]
    assert sharded.history["smoothing_certified_accuracy_1"] == curve["1"]
    assert json.loads(sharded.files["report.json"])["test"] == report_of("a")["test"]
    assert "Shard balance" in Page(sharded.files["report.html"]).text
    table = json.loads(sharded.files["charts/smoothing_edge_deletions_table.table.json"])
    assert [y for name, _, y in table["data"] if name == "Certified accuracy"] == list(curve.values())
    assert Path("a/store.key").read_text().strip() not in sharded.everything

    with next(Path("csv/logs").rglob("metrics.csv")).open() as file:
        logged = {name: float(value) for row in csv.DictReader(file) for name, value in row.items() if value}
    scalars = {name: value for name, value in second.history.items() if name[0] != "_" and "/" not in name}
    del logged["step"]
    assert {"val_accuracy", "test_accuracy", "smoothing_certified_accuracy_0"} < scalars.keys()
    assert logged == pytest.approx(scalars)


def test_a_private_run_sends_nothing_outside_epsilon_unless_asked(graphtrust, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["graphtrust", "--typed", "on-the-command-line"])
    graphtrust(f"{FIT} {GUARANTEES} {PRIVACY} {WANDB} --run_dir kept --trainer.logger.name kept")
    graphtrust(f"{FIT} {GUARANTEES} {PRIVACY} {WANDB} --run_dir told --trainer.logger.name told --include_uncovered")
    kept, told = sorted(recorded(), key=lambda run: run.run.display_name)

    def uncovered(report):
        certificate = report["certificates"]["smoothing"]
        digests = certificate["graph_digest"], report["data_digest"]
        return [*digests, "shard_sizes", "train_nodes"]

    assert not [secret for secret in uncovered(report_of("kept")) if secret in kept.everything]
    assert all(secret in told.everything for secret in uncovered(report_of("told")))
    assert kept.history["privacy_epsilon"] == report_of("kept")["privacy"]["epsilon"]
    assert {"val_accuracy", "charts/privacy_table", "smoothing_certified_accuracy_0"} < kept.history.keys()
    assert kept.history["test_accuracy"] == pytest.approx(kept.history["test_accuracy_without_training_nodes"])
    assert not {"train_loss", "unlearning_active_shards"} & kept.history.keys()
    for run in (kept, told):
        assert not run.kinds & {"output", "output_raw", "stats"}
        assert "on-the-command-line" not in run.everything
        assert {name for name in run.files if not name.endswith(".table.json")} == {"report.json", "report.html"}


def test_under_an_agent_the_swept_settings_are_not_doubled_and_a_failure_ends_the_run(graphtrust, monkeypatch):
    """https://github.com/wandb/wandb/issues/982"""
    Path("swept.yaml").write_text(yaml.safe_dump({"wandb_version": 1, "model.lr": {"value": 0.05}}))
    for name, value in (("SWEEP_ID", "s"), ("RUN_ID", "trial1"), ("SWEEP_PARAM_PATH", "swept.yaml")):
        monkeypatch.setenv(f"WANDB_{name}", value)
    refused = "--privacy.epsilon 1 --unlearning.num_shards 2"
    assert "max_epsilon" in graphtrust(f"{FIT} {WANDB} --model.lr=0.05 {refused}", status=1).err
    (run,) = recorded()
    assert run.run.run_id == "trial1"
    assert [(key, value) for key, value in run.config if key.endswith("lr")] == [("model.lr", 0.05)]
    assert [record.exit_code for record in run.records_of("exit")] == [1]


OWN_SCRIPT = """
from helpers import fit
from lightning.pytorch.loggers import WandbLogger
from plain import Plain, loader, make_graph
from lightning_graphtrust.callbacks import DifferentialPrivacy, TrustReport

data, module = make_graph(), Plain()
logger = WandbLogger(settings={"x_disable_stats": True, "x_disable_machine_info": True})
logger.experiment
print("captured")
trainer = fit(module, data, TrustReport("out"), DifferentialPrivacy(noise_multiplier=5), logger=logger, validate=True)
print("score", trainer.test(module, loader(data), verbose=False)[0]["test_accuracy"])
logger.experiment.finish()
"""


def test_a_users_own_private_module_keeps_its_test_scores_and_console_at_home(monkeypatch):
    """In a process of its own, since the client wraps the streams that it finds when it is imported."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    printed = subprocess.run([sys.executable, "-c", OWN_SCRIPT], capture_output=True, text=True, check=True).stdout
    (run,) = recorded()
    assert report_of("out")["test"]["accuracy"] == float(printed.split()[-1])
    assert {"val_loss", "privacy_epsilon"} < run.history.keys()
    assert "test_accuracy" not in run.history
    console = "".join(line.line for line in run.records_of("output_raw"))
    assert "captured" in console and "score" not in console
    assert json.loads(run.files["report.json"])["test"].keys() == {
        "accuracy_without_edges",
        "accuracy_without_training_nodes",
    }
