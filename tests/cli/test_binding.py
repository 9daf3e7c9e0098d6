"""A claim stands only beside the weights and the data that it was made for."""

import csv
import json
import os
import shutil
import stat
from pathlib import Path

import pytest
import torch
from plain import PlainData

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.core.withheld import withheld
from lightning_graphtrust.data import SyntheticDataModule
from lightning_graphtrust.models import load_exported

FIT = "fit --data.num_nodes 60 --data.num_features 8 --model.hidden_channels 4 --trainer.max_epochs 2"
TABLES = "fit --data TableDataModule --data.nodes n.csv --data.edges e.csv --model.arch ppnp --trainer.max_epochs 2"
FORMAT_1 = Path(__file__).parents[1] / "stored" / "format_1"
IDS = [f"u{number}" for number in range(40)]


def report(folder):
    return json.loads(Path(folder, "report.json").read_bytes())


def write_tables(ids=IDS, first_value=0):
    nodes = [(name, row % 2 if row else first_value, "ab"[row % 2]) for row, name in enumerate(ids)]
    for name, rows in (("n", [("id", "f", "label"), *nodes]), ("e", [("source", "target"), *zip(ids, ids[2:])])):  # noqa: B905
        with Path(f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)


def flip_a_bit(path, weights):
    content = bytearray(Path(path).read_bytes())
    content[content.index(max(weights.values(), key=torch.numel).numpy().tobytes())] ^= 1
    Path(path).write_bytes(content)


@pytest.mark.parametrize("old_format", [False, True])
def test_replaced_or_damaged_weights_are_refused(graphtrust, old_format):
    if old_format:
        shutil.copytree(FORMAT_1 / "private", "a")
        Path("a/report.json").write_text(json.dumps(report("a") | {"certificates": None}))  # They name the weights.
    else:
        graphtrust(f"{FIT} --privacy.noise_multiplier 5 --run_dir a")
    graphtrust("fit -c a/config.yaml --privacy null --edge_hash null --run_dir exposed")
    before = report("a")
    flip_a_bit("a/model.ckpt", torch.load("a/model.ckpt")["state_dict"])
    assert "damaged" in graphtrust("predict --run_dir a", status=1).err
    assert "damaged" in graphtrust("fit -c a/config.yaml --ckpt_path a/model.ckpt", status=1).err
    graphtrust(
        "fit -c a/config.yaml --privacy.epsilon null --privacy.noise_multiplier 2 --edge_hash null --run_dir weak"
    )
    for other, command in (("exposed", "test"), ("exposed", "report"), ("weak", "export --out model")):
        shutil.copy(f"{other}/model.ckpt", "a")
        assert "replaced" in graphtrust(f"{command} --run_dir a", status=1).err
    assert report("a") == before and not Path("model").exists()


def test_changed_settings_and_a_changed_export_are_refused(graphtrust):
    graphtrust(f"{FIT} --model.arch ppnp --run_dir a")
    graphtrust("export --run_dir a --out model")
    flip_a_bit("model/model.safetensors", load_exported("model").state_dict())
    with pytest.raises(GraphTrustError, match="damaged or replaced"):
        load_exported("model")
    config = Path("a/config.yaml")
    config.write_text(config.read_text().replace("damping: 0.85", "damping: 0.5"))
    assert "model.damping was 0.85" in graphtrust("predict --run_dir a", status=1).err


def test_changed_data_is_served_only_as_new_data(graphtrust):
    write_tables()
    graphtrust(f"{TABLES} --run_dir a")
    before = report("a")
    write_tables(first_value=7)
    for command in ("test", "validate", "certify", "predict"):
        assert "data has changed" in graphtrust(f"{command} --run_dir a", status=1).err
    graphtrust("predict --run_dir a --nodes n.csv --edges e.csv")
    write_tables()
    Path("n.csv").write_text(Path("n.csv").read_text().replace(",", ";"))  # The same data, saved another way.
    graphtrust("test --run_dir a")
    assert report("a") == before


def test_a_format_1_certificate_turns_stale_on_other_data_with_the_same_counts(graphtrust, monkeypatch):
    def load(self):
        return (data := original(self)).update({"x": 1 - data.x})

    shutil.copytree(FORMAT_1 / "private", "a")
    original = SyntheticDataModule.load
    monkeypatch.setattr(SyntheticDataModule, "load", load)
    assert "Stale (Edge hashing)" in graphtrust("test --run_dir a").out


def test_a_private_table_run_reopens_without_the_class_that_only_trains(graphtrust):
    rows = [f"u{n},{n % 2},1,{'rare' if n == 0 else 'ab'[n % 2]},{'train' if n < 20 else 'test'}" for n in range(40)]
    write_tables()
    Path("n.csv").write_text("\n".join(["id,f,same,label,split", *rows]))
    graphtrust(f"{TABLES} --model.arch gcn --data.split_column split --privacy.noise_multiplier 5 --run_dir a")
    output = graphtrust("predict --run_dir a")
    assert output.out.startswith("id,label,p_a,p_b\n") and "rare" not in json.dumps(report("a"))
    graphtrust("export --run_dir a --out model")
    Path("model/guarantees.json").unlink()
    assert withheld(load_exported("model")) and not withheld(load_exported("model", include_uncovered=True))


def test_a_users_own_data_must_not_change_either(graphtrust, monkeypatch):
    def changed(self):
        loader = original(self)
        loader.dataset[0].train_mask[0] = False
        return loader

    graphtrust("fit --model plain.Plain --data plain.PlainData --trainer.max_epochs 1 --privacy.noise_multiplier 5")
    graphtrust("predict --run_dir runs/1")
    original = PlainData.test_dataloader
    monkeypatch.setattr(PlainData, "test_dataloader", changed)
    for command in ("test", "predict"):
        assert "data has changed" in graphtrust(f"{command} --run_dir runs/1", status=1).err


def test_a_store_that_is_behind_the_report_or_of_another_fit_is_refused(graphtrust):
    graphtrust(f"{FIT} --unlearning.num_shards 2 --run_dir a")
    graphtrust(f"{FIT} --unlearning.num_shards 2 --run_dir other")
    shutil.copytree("a", "backup")
    shutil.copytree("a", "diverged")
    graphtrust("forget --run_dir a --nodes 17")
    graphtrust("forget --run_dir diverged --nodes 18")
    before = report("a")
    for source, message in (("backup", "Restore the newest"), ("diverged", "rolled back"), ("other", "another fit")):
        shutil.rmtree("a/store")
        shutil.copytree(f"{source}/store", "a/store")
        shutil.copy(f"{source}/store.key", "a")
        for command in ("predict", "report", "verify"):
            assert message in graphtrust(f"{command} --run_dir a", status=1).err
    assert "deletion requests" in graphtrust(f"{FIT} --run_dir a --overwrite", status=1).err
    assert report("a") == before


@pytest.mark.parametrize("name", ["fixed", "fragile"])
def test_a_run_remembers_the_edges_that_define_its_attacker(graphtrust, name):
    write_tables()
    graphtrust(f"{TABLES} --pagerank.local_budget 1 --pagerank.baseline false --run_dir a")
    default = report("a")["certificates"]["pagerank"]["fixed_edges_digest"]
    Path("given.csv").write_text("source,target\nu0,u2\nu2,u4\n")
    for given in ('[["u1","u3"]]', "given.csv"):
        graphtrust(f"certify --run_dir a --pagerank.{name} {given}")
        first = report("a")["certificates"]["pagerank"]["fixed_edges_digest"]
        Path(given).unlink(missing_ok=True)
        shutil.move("a", "moved")
        graphtrust("certify --run_dir moved")
        shutil.move("moved", "a")
        assert report("a")["certificates"]["pagerank"]["fixed_edges_digest"] == first != default
        assert "u1" not in Path("a/report.json").read_text(encoding="utf-8")


@pytest.mark.skipif(os.name != "posix", reason="it reads POSIX modes")
def test_only_its_owner_can_read_a_run_and_other_files_stay_as_they_are(graphtrust):
    Path("empty").mkdir(0o755)
    Path("project").mkdir()
    Path("project").chmod(0o755)
    Path("project/notes.txt").touch()
    for folder in ("new", "empty", "project"):
        graphtrust(f"{FIT} --unlearning.num_shards 2 --run_dir {folder}")
        paths = [path for path in Path(folder).iterdir() if path.name != "notes.txt"]
        assert not [path for path in paths if path.stat().st_mode & 0o077]
        assert stat.S_IMODE(Path(folder).stat().st_mode) == (0o755 if folder == "project" else 0o700)


def test_files_that_only_look_like_ours_are_never_deleted(graphtrust):
    own = [Path(folder, name) for folder in ("a", "model") for name in ("x.state.safetensors", "x.argument.yaml")]
    for path in own:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    for _ in range(2):
        graphtrust(f"{FIT} --run_dir a --overwrite")
        graphtrust("export --run_dir a --out model --overwrite")
    assert all(path.exists() for path in own)


def test_a_stray_checkpoint_of_slurms_is_not_served(graphtrust, monkeypatch):
    graphtrust(f"{FIT} --unlearning.num_shards 2 --run_dir a")
    expected = graphtrust("predict --run_dir a").out
    Path("hpc_ckpt_1.ckpt").write_text("from another job")
    monkeypatch.setenv("SLURM_NTASKS", "1")
    assert graphtrust("predict --run_dir a").out == expected


def test_control_characters_split_no_row_and_reach_no_terminal(graphtrust):
    ids = ["a\r=2+2", "b\nc", "d\x1b[2J", "e\x9b1m", "f\u202eg", *IDS]
    write_tables(ids)
    graphtrust(f"{TABLES} --model.arch gcn --unlearning.num_shards 2 --run_dir a")
    graphtrust("predict --run_dir a --out out.csv")
    with Path("out.csv").open(newline="", encoding="utf-8") as file:
        assert sorted(row["id"] for row in csv.DictReader(file)) == sorted(ids)
    outputs = [graphtrust("predict --run_dir a"), graphtrust(["forget", "--run_dir", "a", "--nodes", *ids[:5]])]
    outputs.append(graphtrust(["test", "--run_dir", ids[2]], status=1))
    for output in outputs:
        assert not set("\x1b\x9b\u202e") & set(output.out + output.err) and "\r" not in output.out
        assert r"d\x1b[2J" in output.out + output.err
