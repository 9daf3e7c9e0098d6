import json
import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pages import Page
from scipy.optimize import brentq
from scipy.stats import norm

from lightning_graphtrust.report.comparison import Entry, compare, composed
from lightning_graphtrust.report.page import comparison_page


def front(*reports, radius=1):
    return [run["on_front"] for run in compare([Entry("run", each) for each in reports], radius)["runs"]]


def test_the_front_is_the_runs_that_no_other_beats(make_report, monkeypatch):
    monkeypatch.setattr("lightning_graphtrust.report.comparison.composed", lambda spends: None)
    shares = st.sampled_from([0.2, 0.5, 0.8])

    @given(st.lists(st.tuples(shares, st.sampled_from([1.0, 4.0, None]), shares), min_size=1, max_size=7))
    def check(runs):
        merits = [(accuracy, -(epsilon or math.inf), robust) for accuracy, epsilon, robust in runs]
        expected = [not any(o != m and o == tuple(map(max, o, m)) for o in merits) for m in merits]
        assert front(*(make_report(a, e, [0.9, r]) for a, e, r in runs)) == expected

    check()


def test_only_like_is_compared_with_like(make_report):
    weak = make_report(0.5, curve=[0.5, 0.4, 0.3])
    assert front(weak, make_report(0.9, curve=[0.9, 0.8])) == [False, True]
    assert front(weak, make_report(0.9, curve=[0.9, 0.8]), radius=2) == [True, True]
    assert front(weak, make_report(0.9, curve=[0.9, 0.8], data="same name, other rows")) == [True, True]
    assert front(weak, make_report(0.9, curve=[0.9, 0.8], radius_unit="feature_deletions")) == [True, True]
    assert front(weak, make_report(0.9, curve=[0.9, 0.8], threat={"global_budget": 1})) == [True, True]
    nothing_certified = make_report(0.9, curve=[0.9, 0], threat={"threat": "add_remove"})
    assert front(nothing_certified, make_report(0.9, curve=[0.9, 0.8], threat={"threat": "remove"})) == [True, True]
    (stale := make_report(0.9, curve=[0.9, 0.8])).follow_weights("other")
    assert front(weak, stale) == [True, False]


def test_the_composed_epsilon_is_that_of_one_gaussian_with_the_summed_precision():
    spends = [{"ledger": [[10.0, 1.0, 30], [5.0, 1.0, 4]], "delta": 1e-5}, {"ledger": [[10.0, 1.0, 20]], "delta": 1e-6}]
    mu = math.sqrt(50 / 10**2 + 4 / 5**2)
    exact = brentq(lambda e: norm.cdf(mu / 2 - e / mu) - math.exp(e) * norm.cdf(-mu / 2 - e / mu) - 1e-6, 0, 50)
    result = composed(spends)
    assert exact <= result["epsilon"] <= exact + 0.05
    assert result["delta"] == 1e-6
    assert "No ε covers the 1 training without privacy" in composed([*spends, None])["statement"]
    assert composed([None]) is None


def test_the_page_draws_all_three_fronts_with_a_place_for_no_privacy(make_report):
    reports = [make_report(0.7, 1.0, [0.7, 0.6]), make_report(0.6, 8.0, [0.6, 0.5]), make_report(0.9, None, [0.9, 0.8])]
    for report, lr in zip(reports, (0.1, 0.2, 0.1), strict=True):
        report.config = {"model.lr": lr, "model.arch": "gcn"}
    page = Page(comparison_page(compare(list(map(Entry, "abc", reports)))))
    assert len(page.pictures) == 4
    assert "On the front: 70.0% at 1, 90.0% at ∞. Beaten by another run: 60.0% at 8." in page.alts[0]
    assert ">none<" in page.pictures[0]
    assert "Unbounded" in page.text
    assert "model.lr=0.2" in page.text
    assert "model.arch" not in page.text


def test_the_command_compares_runs_and_replaces_none_of_their_files(graphtrust):
    names = ["=a<b>", "plain"]
    for name, lr in zip(names, (0.1, 0.0001), strict=True):
        graphtrust(f"fit --data.num_nodes 100 --trainer.max_epochs 5 --model.lr {lr} --run_dir {name}")
    assert "on the front" in graphtrust(["report", "--run_dir", *names]).out
    runs = json.loads(Path("comparison/comparison.json").read_bytes())["runs"]
    for name, run in zip(names, runs, strict=True):
        assert run["accuracy"] == pytest.approx(json.loads(Path(name, "report.json").read_bytes())["test"]["accuracy"])
    assert [run["on_front"] for run in runs] == [True, False]
    assert "=a<b> Front" in Page("comparison/report.html").text
    before = Path("plain/report.html").read_bytes()
    for out in ("plain", "plain/report.html"):
        assert "holds a run" in graphtrust(["report", "--run_dir", *names, "--out", out], status=1).err
    assert Path("plain/report.html").read_bytes() == before
    assert "holds no run" in graphtrust("report --run_dir plain nowhere", status=1).err
