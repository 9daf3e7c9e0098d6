import pytest

from lightning_graphtrust.privacy.accounting import Ledger
from lightning_graphtrust.report.document import new_report


@pytest.fixture
def make_report():
    """A report with made-up figures, for tests of what is done with one."""

    def make(accuracy=0.8, epsilon=None, curve=None, name="made up", unit="edge_deletions", **sections):
        report = new_report() | {"data": {"name": name, "class_names": ["a", "b"]}, "test": {"accuracy": accuracy}}
        if epsilon:
            report["privacy"] = {
                **{"epsilon": epsilon, "delta": 1e-5, "max_epsilon": None, "steps": 10},
                **{"ledger": Ledger().spend(20 / epsilon, 1.0, 10).to_list(), "history": [[5, epsilon / 2]]},
                **{"statement": "It is private.", "not_covered": ["the weather"]},
            }
        if curve:
            shares = {str(radius): share for radius, share in enumerate(curve)}
            certificate = {
                **{"certified_accuracy": shares, "certified_ratio": shares, "radius_unit": unit, "stale": False},
                **{"statement": "It is robust.", "not_covered": ["poison"], "classifier": "the vote", "settings": {}},
                **{"weights_digest": "w" * 64, "graph_digest": "g" * 64},
            }
            report["certificates"] = {"smoothing": certificate}
        return report | sections

    return make
