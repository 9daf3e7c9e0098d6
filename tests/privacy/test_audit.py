"""The audit passes a correct run, and catches a broken one."""

import json
import math

import pytest
import torch
from helpers import fit
from plain import Plain, make_graph

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.callbacks import DifferentialPrivacy
from lightning_graphtrust.privacy import randomness
from lightning_graphtrust.privacy.audit import attack_scores, judge, lower_bound, p_value

QUIET = "--trainer.max_epochs 5 --trainer.enable_progress_bar false --run_dir run"


def trained(**settings):
    privacy = DifferentialPrivacy(2.0, clip_norm=0.3, **settings)
    fit(Plain(), make_graph(), privacy, epochs=5)
    return privacy


def without_noise(patch):
    patch.setattr(randomness, "gaussian", lambda shape, device: torch.zeros(shape))


def without_clipping(patch):
    for module in ("clipping", "loop"):
        patch.setattr(
            f"lightning_graphtrust.privacy.dp_adam.{module}.clip_factors", lambda norms, _: torch.ones_like(norms)
        )


@pytest.mark.parametrize("settings", [{}, {"num_splits": 1000}, {"sample_rate": 0.5}])
def test_the_bound_passes_the_claim_only_if_noise_or_clipping_is_off(settings, monkeypatch):
    privacy = trained(**settings)
    claim, result = privacy.result, privacy.audit(canaries=1000, confidence=0.95)
    assert result.passed and result.epsilon_lower_bound < claim.epsilon <= 2 < result.epsilon_ceiling
    assert "does not prove ε" in result.statement and privacy.result == claim
    for fault in (without_noise, without_clipping):
        with monkeypatch.context() as patch:
            fault(patch)
            result = privacy.audit()
        assert result.epsilon_lower_bound > 2 and not result.passed and "do not rely" in result.statement
        assert result.canary_auc > 0.9


def test_the_canaries_see_the_separation_that_the_ledger_promises():
    privacy = trained()
    mu = math.sqrt(5) / privacy.result.noise_multiplier
    assert privacy.audit(canaries=3000).canary_auc == pytest.approx((1 + math.erf(mu / 2)) / 2, abs=0.055)


def test_the_p_value_against_plain_sums():
    chance = math.exp(1.1) / (1 + math.exp(1.1))
    mass = [math.comb(20, k) * chance**k * (1 - chance) ** (20 - k) for k in range(21)]
    slack = max(sum(mass[18 - i : 18]) / i for i in range(1, 19))
    assert p_value(50, 20, 18, 1.1, 1e-3) == pytest.approx(sum(mass[18:]) + 2 * 50 * 1e-3 * slack)
    all_right = 0.05 ** (1 / 100)
    assert lower_bound(100, 100, 100, 0.0, 0.05) == pytest.approx(math.log(all_right / (1 - all_right)))
    assert lower_bound(100, 100, 50, 0.0, 0.05) == lower_bound(100, 100, 0, 0.0, 0.05) == 0


def test_the_bound_keeps_its_confidence_against_randomised_response():
    """Randomised response is exactly ε-private, and the mechanism for which the bound is tight."""
    bounds = []
    for _ in range(60):
        included = torch.rand(400) < 0.5
        told = included ^ (torch.rand(400) < 1 / (1 + math.e))
        bounds.append(judge(told + torch.rand(400) / 2, included, 1.0, 0.0, 0.9).epsilon_lower_bound)
    assert sum(bound > 1 for bound in bounds) <= 6 and sum(bounds) / 60 > 0.6


def test_attack_scores_against_counting():
    member = torch.arange(500) < 200
    scores = (torch.randn(500) + member).round(decimals=1)
    inside, outside = scores[member, None], scores[~member]
    auc = ((inside > outside).double() + (inside == outside) / 2).mean()
    rate = max((inside >= cut).double().mean() for cut in scores if (outside >= cut).sum() <= 3)
    assert attack_scores(scores, member) == pytest.approx((float(auc), float(rate)))


def test_an_audit_that_cannot_fail_says_so():
    assert "could not fail" in judge(torch.rand(100), torch.rand(100) < 0.5, 8.0, 1e-5, 0.95).statement


def test_bad_arguments():
    with pytest.raises(GraphTrustError, match="Fit first"):
        DifferentialPrivacy(2.0).audit()
    privacy = trained()
    for arguments in ({"canaries": 3}, {"canaries": 10**6}, {"confidence": 1.0}):
        with pytest.raises(GraphTrustError, match=next(iter(arguments))):
            privacy.audit(**arguments)


def report(tmp_path):
    return json.loads((tmp_path / "run" / "report.json").read_text())


def test_the_command_stores_the_audit_and_fails_with_it(graphtrust, tmp_path, monkeypatch):
    graphtrust(f"fit --privacy.epsilon 2 --model.arch linear {QUIET}")
    before = report(tmp_path)
    assert {"accuracy", "accuracy_without_training_nodes", "accuracy_without_edges"} <= before["test"].keys()
    graphtrust("audit --run_dir run")
    after = report(tmp_path)
    audit = after["audit"]["privacy"]
    assert audit["passed"] and audit["epsilon_claimed"] == before["privacy"]["epsilon"]
    assert 0.4 < audit["auc"] < 0.6 and audit["tpr_at_1_percent_fpr"] < 0.1 and not after["audit"].get("unlearning")
    assert f"AUC of {audit['auc']:.3f}" in audit["statement"]
    assert after["privacy"] == before["privacy"] and "audit" in after["outside_epsilon"]
    without_noise(monkeypatch)
    assert "The audit failed" in graphtrust("audit --run_dir run", status=1).err
    assert not report(tmp_path)["audit"]["privacy"]["passed"]


def test_the_command_on_private_shards(graphtrust, tmp_path):
    graphtrust(f"fit --privacy.epsilon 2 --privacy.max_epsilon 3 --unlearning.num_shards 2 --model.arch linear {QUIET}")
    graphtrust("audit --run_dir run --canaries 200 --forgotten 20")
    audit = report(tmp_path)["audit"]
    assert (
        audit["privacy"]["canaries"] == 200 and 0 < audit["privacy"]["auc"] < 1 and 0 < audit["unlearning"]["auc"] < 1
    )


def test_the_command_refuses_a_plain_run(graphtrust):
    graphtrust(f"fit {QUIET}")
    assert "no guarantee to audit" in graphtrust("audit --run_dir run", status=1).err
