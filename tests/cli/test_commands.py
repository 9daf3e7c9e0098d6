import csv
import io
import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from plain import Plain, PlainData, make_graph

from lightning_graphtrust import GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import DistilledCertificate, ShardedUnlearning
from lightning_graphtrust.data import SyntheticDataModule
from lightning_graphtrust.models import load_exported

FIT = "fit --data.num_nodes 200 --trainer.max_epochs 5"
GRAPH = SyntheticDataModule(200).graph
TRAINING_NODE = str(int(GRAPH.train_mask.nonzero()[0]))


def report(folder):
    return json.loads(Path(folder, "report.json").read_text())


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def probabilities(text):
    return torch.tensor([[float(value) for name, value in row.items() if name.startswith("p_")] for row in rows(text)])


def fit_and_forget(graphtrust, run):
    graphtrust(f"{FIT} --unlearning.num_shards 2 --run_dir {run}")
    graphtrust(f"forget --run_dir {run} --nodes {TRAINING_NODE}")


def test_a_plain_run(graphtrust):
    output = graphtrust(FIT)
    assert "synthetic" in output.out and "accuracy" in output.out and "warning" not in output.err
    fitted = report("runs/1")
    assert fitted["format"] == 2 and {"accuracy", "macro_f1", "auroc"} <= fitted["test"].keys()
    assert fitted["privacy"] is fitted["certificates"] is fitted["unlearning"] is None
    saved = yaml.safe_load(Path("runs/1/config.yaml").read_text())["model"]["init_args"]
    assert (saved["in_channels"], saved["num_classes"]) == (128, 5)

    shutil.move("runs/1", "moved")
    graphtrust("test --run_dir moved")
    graphtrust("validate --run_dir moved")
    assert report("moved") == fitted
    predicted = graphtrust("predict --run_dir moved").out
    assert list(rows(predicted)[0])[:3] == ["id", "label", "p_topic_0"]
    correct = torch.tensor([row["label"] == f"topic_{y}" for row, y in zip(rows(predicted), GRAPH.y, strict=True)])
    assert correct[GRAPH.test_mask].float().mean() == pytest.approx(fitted["test"]["accuracy"])

    graphtrust("export --run_dir moved --out model")
    for module in (load_exported("model"), NodeClassifier.load_from_checkpoint("moved/model.ckpt", weights_only=True)):
        torch.testing.assert_close(module.eval()(GRAPH.x, GRAPH.edge_index).softmax(1), probabilities(predicted))

    graphtrust("fit -c moved/config.yaml")
    assert report("runs/1") == fitted


def test_certifying_afterwards_switches_predict_to_the_vote(graphtrust):
    graphtrust(f"{FIT} --run_dir a")
    plain = graphtrust("predict --run_dir a").out
    graphtrust(
        "certify --run_dir a -c callbacks/smoothing.yaml --smoothing.samples 200 --smoothing.seed 0 --out out/test.csv"
    )
    votes = rows(graphtrust("predict --run_dir a").out)
    assert all((row["abstains"] == "true") == (row["label"] == "") for row in votes)
    tested = [row for row, chosen in zip(votes, GRAPH.test_mask, strict=True) if chosen]
    assert tested == rows(Path("out/test.csv").read_text())
    good = [
        row["label"] == f"topic_{y}" and int(row["radius_edge_deletions"]) >= 1
        for row, y in zip(tested, GRAPH.y[GRAPH.test_mask], strict=True)
    ]
    assert report("a")["certificates"]["smoothing"]["certified_accuracy"]["1"] == sum(good) / len(good)
    assert graphtrust("predict --run_dir a --plain").out == plain


def test_forget_verify_and_certify_again(graphtrust):
    graphtrust(f"{FIT} -c callbacks/unlearning.yaml --unlearning.num_shards 3 --smoothing.samples 50 --run_dir a")
    before = report("a")["certificates"]["smoothing"]
    shutil.move("a", "b")
    assert "unconditional" in graphtrust(f"forget --run_dir b --nodes {TRAINING_NODE}").out
    after = report("b")
    assert after["certificates"]["smoothing"]["stale"] and after["test"]["stale"] and not before["stale"]
    assert after["unlearning"]["requests"] == len(after["unlearning"]["receipts"][0]["shards_retrained"]) == 1
    assert "already" in graphtrust(f"forget --run_dir b --nodes {TRAINING_NODE}").out
    assert "bit for bit" in graphtrust("verify --run_dir b").out

    graphtrust("certify --run_dir b")
    fresh = report("b")["certificates"]["smoothing"]
    assert not fresh["stale"] and fresh["weights_digest"] != before["weights_digest"]
    predicted = graphtrust("predict --run_dir b --plain").out
    assert TRAINING_NODE not in [row["id"] for row in rows(predicted)]
    graphtrust("export --run_dir b --out model")
    remaining = GRAPH.subgraph(GRAPH.node_id != int(TRAINING_NODE))
    torch.testing.assert_close(
        load_exported("model")(remaining.x, remaining.edge_index).exp(), probabilities(predicted)
    )

    digest = report("b")["certificates"]["smoothing"]["graph_digest"]
    ShardedUnlearning.open("b/store", NodeClassifier()).forget([199])  # Behind the command line's back.
    assert not any(digest.encode() in path.read_bytes() for path in Path("b").rglob("*.*"))
    assert "Stale" in graphtrust("test --run_dir b").out


def test_a_private_export_holds_only_what_epsilon_covers(graphtrust):
    overlays = "-c callbacks/privacy.yaml -c callbacks/smoothing.yaml -c callbacks/unlearning.yaml"
    graphtrust(
        f"{FIT} {overlays} --privacy.max_epsilon 20 --unlearning.num_shards 2 --smoothing.samples 30 --run_dir a"
    )
    assert report("a")["privacy"]["epsilon"] <= 8
    graphtrust(f"forget --run_dir a --nodes {TRAINING_NODE}")
    assert report("a")["privacy"]["epsilon"] > 11
    assert report("a")["outside_epsilon"] == ["graph", "unlearning"]
    assert "cannot be replayed" in graphtrust("verify --run_dir a").out

    def exported(flags=""):
        graphtrust(f"export --run_dir a --out model --overwrite {flags}")
        return "".join(path.read_text(encoding="utf-8") for path in Path("model").glob("*.json"))

    never, results = ('"receipts"', '"shard_sizes"', '"nodes"'), ('"certified_accuracy"', '"test": {\n    "loss"')
    assert "outside ε" not in graphtrust("certify --run_dir a").out.partition("Forgets")[0]
    covered = exported()
    assert all(word in covered for word in results) and not any(word in covered for word in never)
    assert "outside ε" in graphtrust("certify --run_dir a --include_uncovered").out.partition("Forgets")[0]
    shared = exported()
    assert '"epsilon"' in shared and not any(word in shared for word in (*never, *results))
    assert "already holds an export" in graphtrust("export --run_dir a --out model", status=1).err
    everything = exported("--include_uncovered")
    assert all(word in everything for word in (*never, *results))


def test_a_private_run_predicts_without_its_training_nodes_unless_asked(graphtrust):
    graphtrust(f"{FIT} --privacy.noise_multiplier 5 --run_dir a")
    output = graphtrust("predict --run_dir a")
    assert [int(row["id"]) for row in rows(output.out)] == (~GRAPH.train_mask).nonzero().view(-1).tolist()
    assert f"{int(GRAPH.train_mask.sum())} training node(s) were left out" in output.err
    assert len(rows(graphtrust("predict --run_dir a --include_uncovered").out)) == 200


def test_a_private_run_exports_the_student_that_it_serves(graphtrust):
    graphtrust(f"{FIT} --privacy.noise_multiplier 5 -c callbacks/distilled.yaml --run_dir a")
    graphtrust("export --run_dir a --out model")
    assert [path.name for path in Path("model").glob("*.state.*")] == ["distilled.state.safetensors"]
    model = load_exported("model", callbacks=[student := DistilledCertificate()])
    served = [row["label"] for row in rows(graphtrust("predict --run_dir a").out)]
    assert [f"topic_{label}" for label in student.predict(model, GRAPH).label] == served


def test_resuming_a_private_run(graphtrust):
    graphtrust(f"{FIT} --privacy.epsilon 2 --privacy.max_epsilon 4 --run_dir a")
    graphtrust("fit -c a/config.yaml --trainer.max_epochs 10 --ckpt_path a/model.ckpt --run_dir a --overwrite")
    assert report("a")["privacy"]["epsilon"] == pytest.approx(2.95, abs=0.03)


@pytest.mark.parametrize("sharding", ["", "--trainer.callbacks+=lightning_graphtrust.callbacks.ShardedUnlearning"])
def test_a_users_own_model_and_data(graphtrust, sharding):
    graphtrust(
        f"fit --model plain.Plain --data plain.PlainData --trainer.max_epochs 2 --smoothing.samples 30 {sharding}"
    )
    assert "accuracy" in report("runs/1")["test"] and report("runs/1")["certificates"]
    if sharding:
        graphtrust("forget --run_dir runs/1 --nodes 101")
    predicted = graphtrust("predict --run_dir runs/1 --plain").out
    graphtrust("export --run_dir runs/1 --out model")
    with pytest.raises(GraphTrustError, match="your own Plain"):
        load_exported("model")
    data = make_graph().subgraph(make_graph().node_id != (101 if sharding else -1))
    torch.testing.assert_close(
        load_exported("model", Plain())(data.x, data.edge_index).softmax(1), probabilities(predicted)
    )


def test_a_run_is_replaced_only_on_request_and_only_by_a_finished_one(graphtrust):
    graphtrust(f"{FIT} --run_dir a")
    Path("a/notes.txt").write_text("mine")
    first = report("a")
    assert "already holds a run" in graphtrust(f"{FIT} --run_dir a", status=1).err
    graphtrust(f"{FIT} --run_dir a --overwrite --privacy.epsilon 2 --unlearning.num_shards 2", status=1)
    assert report("a") == first and Path("a/model.ckpt").exists()
    graphtrust(f"{FIT} --run_dir a --overwrite --unlearning.num_shards 2")
    names = {path.name for path in Path("a").iterdir()}
    assert names == {"config.yaml", "report.json", "report.html", "store", "store.key", "logs", "notes.txt", ".lock"}


def test_explicit_sizes_stay_and_a_new_data_class_clears_the_old_arguments(graphtrust):
    graphtrust("fit -c configs/cora.yaml --data SyntheticDataModule --model.num_classes 9 --trainer.max_steps 1")
    assert load_size("runs/1") == 9 and report("runs/1")["data"]["name"] == "synthetic"


def load_size(folder):
    return NodeClassifier.load_from_checkpoint(f"{folder}/model.ckpt").net.layers[-1].out_channels


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train", "invalid choice"),
        ("fit --nonsense 1", "nonsense"),
        ("fit -c configs/cara.yaml", "configs/cora.yaml"),
        ("fit -c broken.yaml", "broken.yaml"),
        ("fit --model.arch resnet", "arch must be one of"),
        ("fit --model.lr fast", "lr"),
        ("fit --model nowhere.Model", "nowhere"),
        ("fit --privacy.epsilon -1", "epsilon must be positive"),
        ("fit --privacy.delta 0.1", "exactly one of"),
        ("fit --data CitationDataModule --data.name Nope", "Cora, CiteSeer"),
        ("fit --data GraphDataModule", "needs a PyG Data"),
        ("fit --unlearning.store elsewhere", "lives in the run directory"),
        ("fit --trainer.accelerator abacus", "abacus"),
        ("fit --trainer.max_epochs -5", "max_epochs"),
        ("fit --data.num_neighbors [5,-2]", "num_neighbors"),
        ("fit --ckpt_path missing.ckpt", "no checkpoint"),
        ("fit --ckpt_path broken.yaml", "not a checkpoint"),
        ("fit --run_dir broken.yaml", "is a file"),
        ("fit --seed_everything -3", "seed"),
        ("forget --nodes 1", "--run_dir"),
        ("verify --run_dir nowhere", "holds no run"),
    ],
)
def test_a_mistake_gets_one_message(graphtrust, line, message):
    Path("broken.yaml").write_text("model: [")
    error = graphtrust(line, status=1).err
    assert error.startswith("error: ") and message in error and len(error.splitlines()) == 1
    assert error.count("--help") < 2
    assert not list(Path().glob("runs/*"))


def test_mistakes_on_a_finished_run(graphtrust):
    graphtrust(f"{FIT} --run_dir a")
    assert "has no shards" in graphtrust("forget --run_dir a --nodes 1", status=1).err
    assert "cannot change after fit" in graphtrust("certify --run_dir a --privacy.epsilon 1", status=1).err
    Path("a/model.ckpt").write_bytes(b"junk")
    assert "damaged" in graphtrust("test --run_dir a", status=1).err


def test_flags_apply_on_top_of_the_last_certificate(graphtrust):
    graphtrust(f"{FIT} --smoothing.samples 40 --smoothing.alpha 0.001 --run_dir a")
    graphtrust("certify --run_dir a --smoothing.alpha 0.2 --smoothing.edge_noise [0,0.7]")
    graphtrust("certify --run_dir a --smoothing.alpha 0.001")
    settings = report("a")["certificates"]["smoothing"]["settings"]
    assert (settings["alpha"], settings["edge_noise"], settings["samples"]) == (0.001, [0, 0.7], 40)


def test_predict_goes_through_the_same_hooks_as_certify(graphtrust, monkeypatch):
    def standardise(self, batch, dataloader_idx):
        batch.x = batch.x - batch.x.mean(0)
        return batch

    monkeypatch.setattr(PlainData, "on_after_batch_transfer", standardise)
    graphtrust("fit --model plain.Plain --data plain.PlainData --trainer.max_epochs 2 --edge_hash.num_subgraphs 3")
    graphtrust("certify --run_dir runs/1 --out test.csv")
    assert rows(graphtrust("predict --run_dir runs/1").out)[48:] == rows(Path("test.csv").read_text())


def test_a_new_fit_from_a_runs_config_keeps_its_deletions_even_after_a_rollback(graphtrust):
    graphtrust(f"{FIT} --unlearning.num_shards 2 --run_dir a")
    shutil.copytree("a/store", "backup")
    graphtrust(f"forget --run_dir a --nodes {TRAINING_NODE}")
    shutil.rmtree("a/store")
    shutil.move("backup", "a/store")
    assert "would undo" in graphtrust("fit -c a/config.yaml --unlearning null", status=1).err
    assert "Kept out, as in a" in graphtrust("fit --config=a/config.yaml --run_dir b").out
    Path("link.yaml").symlink_to("b/config.yaml")
    assert "several runs" in graphtrust("fit -c a/config.yaml -c link.yaml", status=1).err
    declared = "--unlearning.source_is_corrected true"
    graphtrust(f"fit -c b/config.yaml --unlearning.forgotten_in a {declared} --run_dir later")
    assert "source_is_corrected: false" in Path("later/config.yaml").read_text()
    graphtrust("forget --run_dir later --nodes 9")
    assert "may lack some" in graphtrust("fit -c b/config.yaml --unlearning.forgotten_in later", status=1).err
    Path("more.yaml").write_text("unlearning: {init_args: {forgotten_in: typo}}")
    assert "typo" in graphtrust("fit -c b/config.yaml -c more.yaml", status=1).err
    assert "--conf" in graphtrust("fit --conf b/config.yaml", status=1).err
    graphtrust("fit -cb/config.yaml --run_dir c")
    ids = [row["id"] for row in rows(graphtrust("predict --run_dir c").out)]
    assert len(ids) == 199 and TRAINING_NODE not in ids and report("c")["graph"]["nodes"] == 199


@pytest.mark.parametrize("away", ["a", "a/store", "a/store.key", "a/store/manifest.json"])
def test_a_new_fit_is_refused_if_the_store_that_its_config_names_cannot_be_read(graphtrust, away):
    fit_and_forget(graphtrust, "a")
    graphtrust("fit -c a/config.yaml --run_dir b")
    graphtrust("forget --run_dir a --nodes 9")
    shutil.move(away, "elsewhere")
    assert "cannot be read" in graphtrust("fit -c b/config.yaml --run_dir c", status=1).err
    graphtrust("fit -c b/config.yaml --unlearning.forgotten_in null --run_dir c")
    assert report("c")["graph"]["nodes"] == 199


def test_each_new_fit_names_the_run_that_it_follows(graphtrust):
    fit_and_forget(graphtrust, "a")
    graphtrust("fit -c a/config.yaml --run_dir b")
    graphtrust("fit -c b/config.yaml --unlearning.forgotten_in a --run_dir c")
    graphtrust("fit -c c/config.yaml --run_dir d")
    assert report("d")["graph"]["nodes"] == 199
    graphtrust("forget --run_dir c --nodes 9")
    assert "names c, " in graphtrust("fit -c d/config.yaml", status=1).err


@pytest.mark.parametrize("successor", ["b", "unrelated"])
def test_a_new_fit_is_refused_if_another_run_has_taken_the_earlier_runs_name(graphtrust, successor):
    for name in ("a", "unrelated"):
        graphtrust(f"{FIT} --unlearning.num_shards 2 --run_dir {name}")
    graphtrust(f"forget --run_dir a --nodes {TRAINING_NODE}")
    graphtrust("fit -c a/config.yaml --run_dir b")
    graphtrust("forget --run_dir a --nodes 9")
    shutil.move("a", "old")
    shutil.move(successor, "a")
    run = "a" if successor == "b" else "b"
    assert "may lack some" in graphtrust(f"fit -c {run}/config.yaml", status=1).err
    graphtrust(f"forget --run_dir {run} --nodes 9")
    graphtrust(f"fit -c {run}/config.yaml --unlearning.forgotten_in null --run_dir c")
    graphtrust("fit -c c/config.yaml --unlearning.forgotten_in c --run_dir d")
    assert report("d")["graph"]["nodes"] == 198


@pytest.mark.parametrize("way", ["link", "inside", "moved project"])
def test_a_new_fit_checks_the_earlier_run_however_it_was_named(graphtrust, monkeypatch, way):
    graphtrust(f"{FIT} --unlearning.num_shards 2 --run_dir project/a")
    project = Path("project").resolve()
    graphtrust(f"forget --run_dir {project}/a --nodes {TRAINING_NODE}")
    (project / "latest").symlink_to("a")
    monkeypatch.chdir(project / "a" if way == "inside" else project)
    graphtrust(f"fit -c {'.' if way == 'inside' else 'latest'}/config.yaml --run_dir {project}/b")
    (project / "latest").unlink()
    (project / "latest").symlink_to("b")
    if way == "moved project":
        project = project.rename(project.with_name("moved"))
    monkeypatch.chdir(project / "b" if way == "inside" else project)
    graphtrust(f"fit -c {project}/latest/config.yaml --run_dir {project}/c")
    assert report(project / "c")["graph"]["nodes"] == 199
    graphtrust(f"forget --run_dir {project}/a --nodes 9")
    assert "may lack some" in graphtrust(f"fit -c {project}/b/config.yaml", status=1).err


@pytest.mark.parametrize("runs", ["../runs", "linked"])
def test_a_copy_of_a_project_checks_its_own_earlier_run(graphtrust, monkeypatch, runs):
    root = Path.cwd()
    (root / "project/work").mkdir(parents=True)
    (root / "project/runs").mkdir()
    (root / "project/work/linked").symlink_to("../runs")
    monkeypatch.chdir(root / "project/work")
    fit_and_forget(graphtrust, f"{runs}/a")
    graphtrust(f"fit -c {runs}/a/config.yaml --run_dir {runs}/b")
    monkeypatch.chdir(shutil.copytree(root / "project", root / "copy", symlinks=True) / "work")
    graphtrust(f"forget --run_dir {runs}/a --nodes 9")
    assert "may lack some" in graphtrust(f"fit -c {runs}/b/config.yaml", status=1).err


def test_a_run_that_is_named_null_is_checked_too(graphtrust):
    fit_and_forget(graphtrust, "./null")
    graphtrust("fit -c null/config.yaml --run_dir b")
    graphtrust("forget --run_dir ./null --nodes 9")
    assert "may lack some" in graphtrust("fit -c b/config.yaml", status=1).err


def test_a_request_goes_where_a_path_through_a_link_leads(graphtrust):
    graphtrust(f"{FIT} --unlearning.num_shards 2 --run_dir disk/a")
    Path("disk/runs").mkdir()
    Path("runs").symlink_to("disk/runs")
    shutil.copytree("disk/a", "a")
    graphtrust(f"forget --run_dir runs/../a --nodes {TRAINING_NODE}")
    assert len(list(Path("disk/a/store/receipts").glob("*.json"))) == 1
    assert not list(Path("a/store").glob("receipts/*.json"))


def test_a_runs_config_is_read_in_its_own_encoding(graphtrust):
    fit_and_forget(graphtrust, "a")
    graphtrust("fit -c a/config.yaml --run_dir b")
    config = Path("b/config.yaml")
    config.write_text("# geprüft\n" + config.read_text(), encoding="utf-16")
    graphtrust("test --run_dir b --trainer.enable_progress_bar false")
    graphtrust("fit -c b/config.yaml --run_dir c")
    assert report("c")["graph"]["nodes"] == 199


def test_receipts_are_never_overwritten(graphtrust):
    fit_and_forget(graphtrust, "a")
    assert "could bring the data back" in graphtrust(f"{FIT} --run_dir a --overwrite", status=1).err
