import pytest

from lightning_graphtrust.privacy.accounting import Ledger
from lightning_graphtrust.report.builder import Report
from lightning_graphtrust.report.claims import certificate_claim, privacy_claim
from lightning_graphtrust.report.settings import shown_config


@pytest.fixture
def make_report():
    """A report with made-up figures, for tests of what is done with one."""

    def make(accuracy=0.8, epsilon=None, curve=None, name="made up", config=None, data="d" * 64, **certificate):
        report = Report({"name": name, "class_names": ["a", "b"]}, None, shown_config(config or {}), "w" * 64, data)
        report.add_scores("test", {"test_accuracy": accuracy})
        if epsilon:
            details = {
                **{"epsilon": epsilon, "delta": 1e-5, "max_epsilon": None, "steps": 10, "unit": "node"},
                **{"ledger": Ledger().spend(20 / epsilon, 1.0, 10).to_list(), "history": [[5, epsilon / 2]]},
                **{"statement": "It is private.", "not_covered": ["the weather"]},
            }
            report.add(privacy_claim("privacy", "DP", details))
        if curve:
            shares = {str(radius): share for radius, share in enumerate(curve)}
            details = {
                **{"certified_accuracy": shares, "certified_ratio": shares, "radius_unit": "edge_deletions"},
                **{"statement": "It is robust.", "not_covered": ["poison"], "settings": {}, "graph_digest": "g" * 64},
            }
            report.add(certificate_claim("smoothing", "Smoothing", details | certificate))
        return report

    return make
