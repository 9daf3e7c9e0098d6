import json
import math
from contextlib import redirect_stderr
from pathlib import Path
from statistics import mean, stdev

import pytest
import yaml
from filelock import FileLock
from pages import Page
from wandb.sdk.launch.sweeps.utils import create_sweep_command, create_sweep_command_args

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.cli import main
from lightning_graphtrust.cli.sweep import _WithoutData
from lightning_graphtrust.cli.sweep_file import SweepFile
from lightning_graphtrust.privacy.accounting import Ledger
from lightning_graphtrust.report.settings import dotted

SWEEPS = sorted((Path(__file__).resolve().parents[2] / "configs" / "sweeps").glob("*.yaml"))
SMALL = "--data.num_nodes 100 --model.arch linear --trainer.max_epochs 3"


def write(parameters, method="grid", **more):
    Path("s.yaml").write_text(yaml.safe_dump({"method": method, "parameters": parameters, **more}, sort_keys=False))
    return "s.yaml"


def read(path):
    return json.loads(Path(path).read_bytes())


@pytest.fixture
def launched(monkeypatch):
    """Trials run in this process, which saves importing torch for each. Holds their names; Ctrl-C strikes `stop`."""

    class Names(list):
        stop = None

    def run_trial(arguments, log):
        names.append(log.stem)
        if log.stem == names.stop:
            raise KeyboardInterrupt
        with log.open("a") as file, redirect_stderr(file):
            return main(["fit", *arguments])

    names = Names()
    monkeypatch.setattr("lightning_graphtrust.cli.sweep.run_trial", run_trial)
    return names


@pytest.mark.parametrize("path", SWEEPS, ids=lambda path: path.stem)
def test_the_agents_command_line_is_ours_and_the_cli_accepts_it(path):
    content, file = yaml.safe_load(path.read_bytes()), SweepFile.read(f"configs/sweeps/{path.name}")
    trials = file.trials(None, 0)
    assert len(trials) == math.prod(len(spec["values"]) for spec in content["parameters"].values())
    unseen = {(name, str(value)) for trial in trials for name, value in trial.items()}
    for trial in trials:
        macros = create_sweep_command_args({"args": {name: {"value": value} for name, value in trial.items()}})
        macros |= {"env": [], "interpreter": ["python"], "program": [content["program"]]}
        line = [word for c in create_sweep_command(content["command"]) for word in macros.get(c[2:-1], [c])]
        assert line == ["python", "-m", "lightning_graphtrust", "fit", *file.arguments(trial)]
        if new := unseen & {(name, str(value)) for name, value in trial.items()}:
            unseen -= new
            config = dotted(yaml.safe_load(_WithoutData(line[4:]).saved_config()))
            assert {name: config[name] for name in trial} == trial
            assert config["trainer.logger.class_path"].endswith("WandbLogger")


def test_a_sweep_survives_a_failure_resumes_and_charges_every_attempt(graphtrust, launched):
    # The parser refuses negative noise. Accumulation is refused only once the trial has started.
    parameters = {
        "privacy.noise_multiplier": {"values": [4, 8, -1]},
        "trainer.accumulate_grad_batches": {"values": [1, 2]},
    }

    file = write(parameters, metric={"name": "val_loss", "goal": "minimize"})
    line = f"sweep {file} --run_dir out {SMALL}"
    launched.stop = "trial-003"
    graphtrust(line, status=130)
    launched.stop = None
    output = graphtrust(line)
    assert launched == ["trial-001", "trial-002", "trial-003", "trial-003", "trial-004"]
    compared = read("out/comparison.json")
    assert [run["name"] for run in compared["runs"]] == ["trial-001", "trial-003"]
    assert [trial["name"][-1] for trial in compared["sweep"]["failed"]] == ["2", "4", "5", "6"]
    losses = {run["name"]: read(f"out/{run['name']}/report.json")["validation"]["loss"] for run in compared["runs"]}
    assert compared["sweep"]["best"]["name"] == min(losses, key=losses.get)
    assert compared["composed"]["epsilon"] == pytest.approx(Ledger.from_list([(4, 1, 6), (8, 1, 9)]).epsilon(1e-5))
    for text in (" ".join(output.out.split()), Page("out/report.html").text):
        assert "Tuning on private data spends privacy" in text
        assert "5 private trainings" in text

    graphtrust(f"{line} --retry_failed --count 2")
    assert launched[5:] == ["trial-002"]
    assert read("out/comparison.json")["composed"]["private_trainings"] == 6
    assert "other settings" in graphtrust(f"{line} --model.lr 0.5", status=1).err
    with FileLock("out/.lock"):
        assert "Another sweep" in graphtrust(line, status=1).err
    assert "holds a run" in graphtrust(f"sweep {file} --run_dir out/trial-001", status=1).err


def test_a_trial_is_a_process_of_its_own_and_needs_no_account(graphtrust, monkeypatch, tmp_path):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("WANDB_DATA_DIR", str(tmp_path / "client"))
    command = ["graphtrust", "fit", "-c", "callbacks/wandb.yaml", "${args}"]
    file = write({"model.lr": {"min": 0.1, "max": 0.2}}, "random", command=command)
    graphtrust(f"sweep {file} --run_dir out --count 1 {SMALL}")
    lr = yaml.safe_load(Path("out/trial-001/config.yaml").read_bytes())["model"]["init_args"]["lr"]
    assert lr == read("out/sweep.json")["trials"]["trial-001"]["parameters"]["model.lr"]
    assert len(list(Path("wandb").glob("offline-run-*"))) == 1
    logs = [path.read_text(encoding="utf-8") for path in Path().glob("*/trial-*.log")]
    assert logs and not any("warning" in log.lower() for log in logs)


def test_a_sweep_without_a_finished_trial_fails_and_still_reports(graphtrust, launched):
    assert "Every trial failed" in graphtrust(f"sweep {write({'nope': {'value': 1}})} --run_dir out", status=1).err
    assert "Refused before training" in Page("out/report.html").text
    assert not launched


def test_random_draws_follow_their_distributions_and_can_be_extended():
    parameters = {
        "log": {"distribution": "log_uniform_values", "min": "1e-4", "max": 1},
        "whole": {"min": 2, "max": 4},
        "stepped": {"distribution": "q_uniform", "min": 0, "max": 0.3, "q": 0.1},
        "model": {"parameters": {"normal": {"distribution": "normal", "mu": 5, "sigma": 2}}},
        "skewed": {"values": ["a", "b"], "probabilities": [0.9, 0.1]},
    }
    file = SweepFile.read(write(parameters, "random", run_cap=1000))
    trials = file.trials(None, 0)
    assert file.trials(3, 0) == trials[:3] != file.trials(3, 1)
    drawn = {name: [trial[name] for trial in trials] for name in trials[0]}
    assert mean(value < 0.01 for value in drawn["log"]) == pytest.approx(0.5, abs=0.05)
    assert (set(drawn["whole"]), set(drawn["stepped"])) == ({2, 3, 4}, {0, 0.1, 0.2, 0.3})
    assert (mean(drawn["model.normal"]), stdev(drawn["model.normal"])) == pytest.approx((5, 2), abs=0.2)
    assert drawn["skewed"].count("a") == pytest.approx(900, abs=30)
    grid = SweepFile.read(write({name: parameters[name] for name in ("whole", "stepped")})).trials(None, 0)
    assert [tuple(trial.values()) for trial in grid] == [(w, s) for w in (2, 3, 4) for s in (0, 0.1, 0.2, 0.3)]


@pytest.mark.parametrize(
    ("parameters", "more", "message"),
    [
        ({"a": {"values": [1]}}, {"method": "bayes"}, "grid or random"),
        ({"a": {"values": [1]}}, {"method": "random"}, "--count"),
        ({"a": {"values": [1]}}, {"command": ["python", "train.py"]}, "runs fit"),
        ({"a": {"values": [1]}}, {"command": ["fit", "${args_json}"]}, "one macro"),
        ({}, {}, "no parameters"),
        ({"a": [1, 2]}, {}, "needs `value`"),
        ({"a": {"values": []}}, {}, "at least one"),
        ({"a": {"min": 0.1, "max": 1}}, {}, "A grid cannot list a"),
        ({"a": {"min": 1}}, {}, "lacks 'max'"),
        ({"a": {"distribution": "zipf"}}, {}, "zipf"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(parameters, more, message):
    with pytest.raises(GraphTrustError, match=message):
        SweepFile.read(write(parameters, **more)).trials(None, 0)


def test_a_comment_outside_ascii_leaves_a_sweep_as_it_is():
    text = "method: grid\nparameters: {model.lr: {values: [1e-3, 0.1]}}\n"
    Path("plain.yaml").write_text(text)
    Path("commented.yaml").write_text(f"# Größe\n{text}", encoding="utf-8")
    assert SweepFile.read("commented.yaml") == SweepFile.read("plain.yaml")
