"""The shipped configs, on the real graphs. benchmarks/papers has the means over seeds and the long runs."""

import json
from pathlib import Path

import pytest
import yaml

from lightning_graphtrust.cli.configs import resolve_configs
from lightning_graphtrust.cli.sweep import planned_spend

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.parametrize(
    ("config", "accuracy"),
    # Private runs cannot be seeded, so that bar lies five standard deviations below the mean.
    [("cora", 0.86), ("citeseer", 0.76), ("cora_private", 0.6)],
)
def test_accuracy(graphtrust, real_data, config, accuracy):
    graphtrust(f"fit -c configs/{config}.yaml")
    report = json.loads(Path("runs/1/report.json").read_text(encoding="utf-8"))
    assert report["test"]["accuracy"] >= accuracy
    if config == "cora_private":
        assert 1.9 < report["privacy"]["epsilon"] <= 2
    else:
        assert report["privacy"] is None


def test_the_demo(graphtrust):
    recipe = (ROOT / "Makefile").read_text().replace("$(DEMO)", "runs/demo").splitlines()
    outputs = [graphtrust(line.partition("/graphtrust ")[2]) for line in recipe if "/graphtrust " in line]
    assert not any("warning" in output.err for output in outputs)
    report = json.loads(Path("runs/demo/report.json").read_text(encoding="utf-8"))
    assert 3.99 < report["privacy"]["epsilon"] <= 4
    assert report["unlearning"]["receipts"][0]["guarantee"] == "subtracted under fresh noise"
    assert report["certificates"]["distilled"]["certified_accuracy"]["1"] > 0.6
    assert not report["certificates"]["distilled"]["stale"]


@pytest.mark.parametrize("name", ["privacy", "smoothing", "edge_hash", "pagerank", "unlearning"])
def test_an_overlay_sets_only_its_own_callback(name):
    assert list(yaml.safe_load((ROOT / "callbacks" / f"{name}.yaml").read_text())) == [name]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_is_read_whatever_its_encoding(graphtrust, encoding):
    Path("c.yaml").write_bytes("# ε\r\nmodel:\r\n  lr: 1e-3\r\ntrainer:\r\n  max_epochs: 1\r\n".encode(encoding))
    graphtrust("fit -c c.yaml")
    assert yaml.safe_load(Path("runs/1/config.yaml").read_bytes())["model"]["init_args"]["lr"] == 0.001


def test_a_second_section_does_not_replace_the_first(graphtrust):
    Path("c.yaml").write_text("privacy:\n  max_epsilon: 1\nprivacy:\n  noise_multiplier: 1\n")
    assert "line 3 has the key 'privacy' a second time" in graphtrust("fit -c c.yaml", status=1).err


def test_every_shipped_config_is_accepted():
    paths = [*ROOT.glob("configs/*.yaml"), *ROOT.glob("configs/papers/*.yaml"), *ROOT.glob("callbacks/*.yaml")]
    assert len(paths) > 40
    for path in paths:
        base = {"privacy_linear": "privacy_cora", "pagerank_robust": "pagerank_cora_ml"}.get(path.stem)
        overlaid = ["-c", f"configs/papers/{base}.yaml"] * bool(base)
        spend = planned_spend([*overlaid, "-c", str(path)])  # It builds everything but the data's graph.
        assert (spend is not None) == any("privacy" in key for key in yaml.safe_load(path.read_bytes())), path


def test_sizes_that_the_data_learns_in_setup_are_filled_and_saved(graphtrust):
    """https://github.com/Lightning-AI/pytorch-lightning/issues/17275"""
    graphtrust("fit --data plain.LateData --trainer.max_epochs 1")
    arguments = yaml.safe_load(Path("runs/1/config.yaml").read_bytes())["model"]["init_args"]
    assert (arguments["in_channels"], arguments["num_classes"]) == (11, 4)


@pytest.mark.parametrize("name", ["1e3", "12E5", "1.5e3", "é🙂", "𠮷田"])
def test_a_name_in_a_saved_config_reads_back_as_it_was(graphtrust, name):
    rows = "".join(f"n{node},{node % 7},{'ab'[node % 2]}\n" for node in range(40))
    Path("nodes.csv").write_text(f"id,size,{name}\n{rows}", encoding="utf-8")
    Path("edges.csv").write_text("source,target\n" + "".join(f"n{node},n{node + 2}\n" for node in range(38)))
    data = f"--data TableDataModule --data.nodes nodes.csv --data.edges edges.csv --data.label_column {name}"
    graphtrust(f"fit {data} --model.arch gcn --trainer.max_epochs 1 --trainer.logger false --run_dir a")
    graphtrust("fit -c a/config.yaml --run_dir b")
    graphtrust("test --run_dir b --trainer.enable_progress_bar false")
    assert yaml.safe_load(Path("b/config.yaml").read_bytes())["data"]["init_args"]["label_column"] == name


def test_a_letter_outside_ascii_changes_no_value_of_a_config():
    Path("own.yaml").write_text("# Größe\nsettings: {decay: 1e-5, name: '1e-5', version: 1.2.3e4}", encoding="utf-8")
    settings = json.loads(resolve_configs(["-c", "own.yaml"])[1])["settings"]
    assert settings == {"decay": 1e-5, "name": "1e-5", "version": "1.2.3e4"}
