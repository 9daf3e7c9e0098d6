"""No kill, Ctrl-C or second command leaves less than a whole, truthful run."""

import hashlib
import json
import os
import shutil
import signal
import sys
import time
import traceback
from itertools import combinations_with_replacement
from pathlib import Path

import pytest
import torch

from lightning_graphtrust.cli import main
from lightning_graphtrust.cli.parser import GraphTrustCLI
from lightning_graphtrust.cli.run_dir import RunDir

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="the commands run in forks of this process")

FIT = "fit --data.num_nodes 40 --data.num_features 8 --model.arch linear --trainer.max_epochs 1 --trainer.logger false"
PRIVATE, SHARDED = "--privacy.noise_multiplier 5", "--unlearning.num_shards 2"
CERTIFY = "certify --edge_hash.num_subgraphs 2 --edge_hash.baseline false"
CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.chmod")


@pytest.fixture(autouse=True)
def no_drawing(monkeypatch):
    monkeypatch.setattr("lightning_graphtrust.report.plots.draw", lambda chart: b"<svg/>")


def start(line, on_event):
    """Run a command in a fork that calls ``on_event`` before each file operation in the folder ``run``."""
    if child := os.fork():
        return child
    root, busy, status = str(Path("run").resolve()), [], 70

    def hook(event, arguments):
        if (event == "open" or event in CHANGES) and not busy and not isinstance(arguments[0], int):
            path = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100
            by_descriptor = event in ("os.remove", "os.rmdir") and arguments[1] not in (None, -1)  # As rmtree does.
            if path.startswith(root + os.sep) or by_descriptor:
                busy.append(event)
                try:
                    on_event(path, event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR))
                finally:
                    busy.clear()

    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in a shell's background ignores it.
        sys.addaudithook(hook)
        status = main([*line.split(), "--run_dir", "run"])
    except BaseException:
        Path("crash").write_text(traceback.format_exc())
    finally:
        os._exit(status)


def wait(child):
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert not Path("crash").exists(), Path("crash").read_text()
    return status


def contents(folder):
    files = (path for path in sorted(Path(folder).rglob("*")) if path.is_file() and not path.name.endswith("lock"))
    return tuple((str(path.relative_to(folder)), hashlib.sha256(path.read_bytes()).digest()) for path in files)


def claimed(folder):
    """What the files claim as they lie, after checking it against the weights that lie beside them."""
    report = json.loads(Path(folder, "report.json").read_bytes())
    assert bool(report["unlearning"]) == Path(folder, "store/manifest.json").exists()
    assert bool(report["unlearning"]) != Path(folder, "model.ckpt").exists()
    if not report["unlearning"]:
        states = torch.load(Path(folder, "model.ckpt"))["callbacks"].values()
        ledgers = [state["ledger"] for state in states if "ledger" in state]
        assert ledgers == ([report["privacy"]["ledger"]] if report["privacy"] else [])
    return report


def served(graphtrust, folder):
    """The run's claims and its predictions, through the commands that a user would try next."""
    graphtrust(f"report --run_dir {folder}")
    predictions = graphtrust(f"predict --run_dir {folder}").out
    report = claimed(folder)
    assert ("radius_edge_flips" in predictions) == bool(report["certificates"])
    assert not [path for path in Path(folder).iterdir() if path.name in (".unfinished", ".committed")]
    return bool(report["privacy"]), (report["unlearning"] or {}).get("requests"), predictions


@pytest.mark.parametrize(
    ("first", "line"),
    [
        (PRIVATE, f"{FIT} --overwrite"),
        (SHARDED, f"{FIT} --overwrite {PRIVATE}"),
        ("", f"{FIT} --overwrite {SHARDED}"),
        ("", CERTIFY),
        (SHARDED, "forget --nodes 1 2 3 4 5"),
    ],
    ids=["private to plain", "sharded to private", "plain to sharded", "certify", "forget"],
)
def test_a_kill_at_any_file_operation_leaves_the_old_run_or_the_new(graphtrust, first, line):
    """A copy of the folder, taken before an operation, is what a kill there leaves. One pass thus yields them all."""

    def copy(path, changes):
        if changes and not path.endswith("lock"):
            shutil.copytree("run", f"killed/{len(list(Path('killed').iterdir())):03}")

    graphtrust(f"{FIT} {first} --run_dir run")
    old = served(graphtrust, "run")
    Path("killed").mkdir()
    assert wait(start(line, copy)) == 0
    new, outcomes, seen = served(graphtrust, "run"), [], {}
    for folder in sorted(Path("killed").iterdir()):
        if (folder / "report.json").exists() and not (folder / ".committed/obsolete.json").exists():
            claimed(folder)
        with RunDir(folder).locked():
            state = contents(folder)
        if state not in seen:
            seen[state] = served(graphtrust, folder)
        outcomes.append(seen[state])
    commit = outcomes.index(new)
    assert old != new and commit > 0 and len(outcomes) > 10
    assert outcomes == [old] * commit + [new] * (len(outcomes) - commit)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("at", [".unfinished/report.json", "run/report.json", ".committed/model.ckpt"])
def test_a_real_signal_during_the_swap(graphtrust, stop, at):
    def send(path, changes):
        if changes and path.endswith(at) and not Path("sent").exists():
            Path("sent").touch()
            os.kill(os.getpid(), stop)
            time.sleep(5)

    graphtrust(f"{FIT} {PRIVATE} --run_dir run")
    assert wait(start(f"{FIT} --overwrite", send)) == (130 if stop == signal.SIGINT else -stop)
    is_private, *_ = served(graphtrust, "run")
    assert is_private == at.startswith(".unfinished")


COMMANDS = {
    "fit": f"{FIT} {SHARDED} --overwrite --model.lr 0.5",
    "validate": "validate",
    "test": "test",
    "certify": CERTIFY,
    "predict": "predict",
    "export": "export --out model --overwrite",
    "report": "report",
    "forget": "forget --nodes 1 2 3",
    "update": "update --data.num_nodes 42",
    "prove": "prove --id 1 --out proof.json",
    "repartition": "repartition --num_shards 1",
    "verify": "verify",
    "audit": "audit --forgotten 2",
    "inspect": "inspect",
}
REQUESTS = ("forget", "update", "repartition")


def restore():
    shutil.rmtree("run", ignore_errors=True)
    shutil.copytree("fitted", "run")
    Path("proof.json").unlink(missing_ok=True)
    Path("turns").write_text("")


def parse_ahead(graphtrust, monkeypatch):
    """Parsing takes most of a command's time. A fork finds it done, if the flags and the config are as they were."""
    spare, parent = {}, os.getpid()

    def parse(arguments):
        key = tuple(Path(word).read_bytes() if word.endswith(".yaml") else word for word in arguments)
        if os.getpid() == parent:
            spare[key] = GraphTrustCLI(arguments)
            return GraphTrustCLI(arguments)
        return spare.pop(key, None) or GraphTrustCLI(arguments)

    for module in ("run", "commands.model"):
        monkeypatch.setattr(f"lightning_graphtrust.cli.{module}.GraphTrustCLI", parse)
    for name in ("fit", "certify", "forget"):
        restore()
        graphtrust(f"{COMMANDS[name]} --run_dir run")


def test_any_two_commands_at_once_take_turns(graphtrust, monkeypatch):
    def note(name):
        def record(path, changes):
            if not path.endswith(".lock"):
                with Path("turns").open("a") as file:
                    file.write(name)

        return record

    graphtrust(f"{FIT} {SHARDED} --run_dir fitted")
    parse_ahead(graphtrust, monkeypatch)
    for pair in combinations_with_replacement(COMMANDS, 2):
        restore()
        children = [start(COMMANDS[name], note(mark)) for name, mark in zip(pair, "ab", strict=True)]
        statuses, turns = [wait(child) for child in children], Path("turns").read_text()
        assert ("ab" in turns) + ("ba" in turns) == (len(set(turns)) == 2), pair
        order = pair if turns[0] == "a" else pair[::-1]
        is_refused = order[0] in REQUESTS and order[1] == "fit"
        is_proven = order in (("forget", "prove"), ("update", "prove"))  # Before either, no receipt names the node.
        assert sum(statuses) == is_refused + pair.count("prove") - is_proven, pair
        assert Path("proof.json").exists() == is_proven, pair
        done = order[:1] if is_refused else order[1:] if order[1] == "fit" else order
        report, manifest = claimed("run"), json.loads(Path("run/store/manifest.json").read_bytes())
        requests = done.count("repartition") + done.count("update") + ("forget" in done)
        assert report["unlearning"]["requests"] == manifest["requests"] == requests, pair
        assert (report["config"]["model.lr"] == 0.5) == ("fit" in done), pair
        assert bool(report["certificates"]) == ("certify" in done) and bool(report["audit"]) == ("audit" in done), pair
        assert {claim["weights_digest"] for claim in report["claims"] if not claim["stale"]} == {manifest["signature"]}
        assert RunDir(Path("run")).checked_report() and Path("run/report.html").is_file(), pair
