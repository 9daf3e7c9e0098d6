import json
import shutil
from copy import deepcopy
from pathlib import Path

import pytest
from helpers import DDP, fit, make_trainer, on_two_ranks
from pages import Page
from plain import Plain, loader, make_graph

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.callbacks import (
    DifferentialPrivacy,
    EdgePrivacy,
    HashCertificate,
    ShardedUnlearning,
    SmoothingCertificate,
    TrustReport,
)
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.report.builder import Report

pytestmark = pytest.mark.filterwarnings("ignore::lightning_graphtrust.errors.GraphTrustWarning")


def stored(folder):
    return json.loads(Path(folder, "report.json").read_bytes())


@pytest.mark.parametrize("order", [1, -1])
def test_it_reports_the_callbacks_results_in_any_order(order):
    data, module, report = make_graph(), Plain(lr=0.03), TrustReport()
    privacy, smoothing = DifferentialPrivacy(noise_multiplier=5), SmoothingCertificate(samples=50)
    trainer = fit(module, data, *[report, privacy, smoothing][::order], validate=True)
    assert stored("reports/1")["test"] is None
    assert stored("reports/1")["validation"] == {"loss": float(trainer.callback_metrics["val_loss"])}
    (scores,) = trainer.test(module, loader(data), verbose=False)
    content = stored(report.dirpath)
    assert content["test"]["accuracy"] == scores["test_accuracy"]
    assert content["privacy"]["epsilon"] == privacy.result.epsilon
    assert content["certificates"]["smoothing"]["graph_digest"] == smoothing.result.graph_digest
    assert "model.lr 0.03" in Page("reports/1/report.html").text


@pytest.mark.parametrize("privacy", [DifferentialPrivacy, EdgePrivacy])
def test_the_epsilon_of_a_fit_without_validation_is_not_written_as_stale(privacy):
    fit(Plain(), make_graph(), TrustReport("out"), privacy(2.0))
    assert [(claim["kind"], claim["stale"]) for claim in stored("out")["claims"]] == [("privacy", False)]


def test_a_request_rewrites_the_files_which_name_no_node():
    data, report = make_graph(), TrustReport("out")
    data.node_id = [f"<b>patient-{number}" for number in range(60)]
    unlearning, smoothing = ShardedUnlearning(num_shards=2), SmoothingCertificate(samples=50)
    trainer = fit(Plain(), data, report, unlearning, smoothing)
    trainer.test(unlearning.ensemble, loader(data), verbose=False)
    receipt = unlearning.forget(nodes=[data.node_id[3]])
    content, page = stored("out"), Page("out/report.html")
    assert content["certificates"]["smoothing"]["stale"]
    assert content["test"]["stale"]
    assert "1 node Unconditional" in page.text
    assert "patient" not in page.source + json.dumps(content)
    assert receipt.subjects[0] in json.dumps(content)
    assert receipt.subjects[0] not in json.dumps(Report.from_dict(content).shared(include_uncovered=True).to_dict())
    trainer.test(unlearning.ensemble, loader(data), verbose=False)
    assert "Stale" not in Page("out/report.html").text


def test_it_follows_requests_of_a_reopened_store_but_not_those_of_a_copy():
    privacy = DifferentialPrivacy(noise_multiplier=5, max_epsilon=9)
    fit(Plain(), make_graph(), TrustReport("a/out"), ShardedUnlearning("a/store", num_shards=2), privacy)
    shutil.move("a", "b")
    for name in ("copy", "backup"):
        shutil.copytree("b/store", f"b/{name}")
        shutil.copy("b/store.key", f"b/{name}.key")
    ShardedUnlearning.open("b/copy", Plain()).forget([102])
    assert stored("b/out")["unlearning"]["requests"] == 0
    later = ShardedUnlearning.open("b/store", Plain())
    spent = later.privacy_result.epsilon
    later.forget([101])
    assert stored("b/out")["privacy"]["epsilon"] == later.privacy_result.epsilon > spent
    assert "1 request" in Page("b/out/report.html").text
    shutil.rmtree("b/store")
    shutil.move("b/backup", "b/store")
    with pytest.raises(GraphTrustError, match="rolled back"):
        ShardedUnlearning.open("b/store", Plain())


def test_epsilon_is_claimed_for_the_weights_of_any_private_step_and_for_no_others():
    class Keeping(Plain):
        def on_train_epoch_end(self):
            steps.append(deepcopy(self.state_dict()))

    steps, data, module, report = [], make_graph(), Keeping(), TrustReport("out")
    trainer = fit(module, data, report, DifferentialPrivacy(noise_multiplier=5), validate=True)
    fit(exposed := Plain(), data)
    for weights, is_covered in ((steps[0], True), (exposed.state_dict(), False), (steps[-1], True)):
        module.load_state_dict(weights)
        trainer.test(module, loader(data), verbose=False)
        assert stored("out")["privacy"].get("stale", False) is not is_covered
        assert ("ε =" in Page("out/report.html").text.partition("Guarantees")[0]) is is_covered
        assert stored("out")["validation"]["stale"] and "stale" not in stored("out")["test"]


def test_a_report_that_comes_after_the_fit_asks_the_callback_whose_weights_are_private():
    data, module, privacy = make_graph(), Plain(), DifferentialPrivacy(noise_multiplier=5)
    fit(module, data, privacy)
    for is_stale in (False, True):
        make_trainer(privacy, report := TrustReport()).test(module, loader(data), verbose=False)
        assert report.result["privacy"].get("stale", False) is is_stale
        assert bool(Report.from_dict(report.result).shared()["test"]) is not is_stale
        fit(module, data)


def test_a_stale_epsilon_covers_no_result():
    data, module, privacy = make_graph(), Plain(), DifferentialPrivacy(noise_multiplier=5)
    fit(module, data, privacy)
    for holds in (True, False):
        make_trainer(privacy, SmoothingCertificate(samples=50), report := TrustReport()).test(module, loader(data))
        results = [claim for claim in report.result["claims"] if claim["kind"] in ("test", "certificates")]
        assert [any(each["covered"] for each in (claim, *claim["figures"])) for claim in results] == [holds, holds]
        fit(module, data)


def test_another_models_results_are_not_put_under_the_stores_claims():
    data, report, certificate = make_graph(), TrustReport(), HashCertificate(num_subgraphs=2, baseline=False)
    trainer = fit(Plain(), data, report, ShardedUnlearning(num_shards=2), certificate)
    trainer.test(Plain(), loader(data), verbose=False)
    assert report.result["test"] is None and report.result["certificates"]["edge_hash"]["stale"]


def test_a_new_fit_drops_the_claims_of_the_last_and_a_new_callback_gets_a_new_folder():
    report = TrustReport()
    fit(Plain(), make_graph(), report, DifferentialPrivacy(noise_multiplier=5))
    fit(Plain(), make_graph(), report, validate=True, check_val_every_n_epoch=2)
    assert stored("reports/1")["privacy"] is None
    assert stored("reports/1")["validation"] is None
    fit(Plain(), make_graph(), other := TrustReport())
    assert other.dirpath.name == "2"


def test_it_refuses_to_replace_a_runs_report():
    Path("run").mkdir()
    for name in ("config.yaml", "report.json"):
        Path("run", name).write_text("kept")
    with pytest.raises(GraphTrustError, match="holds a run"):
        fit(Plain(), make_graph(), TrustReport("run"))
    assert Path("run/report.json").read_text() == "kept"
    with pytest.raises(GraphTrustError, match="nothing to report"):
        TrustReport().write()


def test_only_rank_zero_writes():
    def train():
        fit(Plain(), make_graph(), TrustReport(f"rank{Ranks.current().rank}"), **DDP)

    on_two_ranks(train)
    assert [path.parent.name for path in Path().glob("*/report.html")] == ["rank0"]


def test_spawned_stages_add_to_one_report():
    data, module, report = make_graph(), Plain(), TrustReport()
    trainer = make_trainer(report, strategy="ddp_fork", devices=2)
    trainer.fit(module, loader(data), loader(data))
    trainer.test(module, loader(data), verbose=False)
    assert [path.name for path in Path("reports").iterdir()] == ["1"]
    assert report.result["validation"] == stored("reports/1")["validation"] is not None
    assert report.result["test"] == stored("reports/1")["test"] is not None
