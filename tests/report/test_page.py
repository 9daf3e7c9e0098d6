import json
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from pages import Page

from lightning_graphtrust.core.claim import Chart, Claim, Figure, Series
from lightning_graphtrust.report.builder import Report
from lightning_graphtrust.report.claims.scores import audit_claim
from lightning_graphtrust.report.comparison import Entry, compare
from lightning_graphtrust.report.page import comparison_page, run_page
from lightning_graphtrust.report.summary import summarise

HOSTILE = '=1+1 <script>alert("x")</script> $\\frac{ {{ 7 * 7 }}'
FIT = "fit --data.num_nodes 150 --model.arch linear --trainer.max_epochs 3"


AUDIT = {"epsilon_lower_bound": 0.75, "epsilon_claimed": 2.001, "statement": "Audited."}


@pytest.fixture
def full(make_report):
    report = make_report(
        epsilon=2.001,
        curve=[0.8, 0.7, 0.4],
        config={"model": {"init_args": {"lr": 0.25}}},
        heat_map={"rows": "edge_additions", "columns": "edge_deletions", "certified_accuracy": [[0.8, 0.7], [0.3, 0]]},
        attack={"statement": "Attacked.", "unit": "edge_deletions", "accuracy": {"0": 0.8, "2": 0.55}},
        baseline={"statement": "No edges.", "accuracy": 0.61},
        collective={
            **{"statement": "All at once.", "unit": "edge_deletions", "budgets": [0, 10, 1000]},
            **{"certified_ratio": [1, 0.9, 0.25], "naive_ratio": [1, 0.1, 0]},
        },
    )
    report.add(audit_claim("privacy", AUDIT))
    return Report.from_dict(json.loads(json.dumps(report.to_dict())))


def test_the_page_has_every_section_in_order_and_loads_nothing(full):
    page = Page(run_page(full))
    order = ["ε = 2.01", "It is private.", "The weather", "It is robust.", "Poison", "Privacy spent", "model.lr 0.25"]
    places = [page.text.index(words) for words in (*order, "w" * 64)]
    assert places == sorted(places)
    spent, certified, collective, heat = page.alts
    assert "Audit's lower bound: 0.75" in spent
    assert all(share in certified for share in ("40.0% at 2", "55.0% at 2", "61.0%"))
    assert "25.0% at 1,000" in collective
    assert "80.0% with no change" in heat
    assert all(ElementTree.fromstring(picture).tag.endswith("svg") for picture in page.pictures)
    links = [value for _, attributes in page.tags for name, value in attributes.items() if name in ("src", "href")]
    assert all(link.startswith(("data:", "#")) for link in links)
    assert not re.search(r"<script|<link|url\(|@import|https?:", page.source)


def test_the_summary_gives_each_claim_a_line_or_two_with_its_figure(full, monkeypatch):
    monkeypatch.setenv("COLUMNS", "110")
    text = " ".join(summarise(full).split())
    for words in ("ε = 2.01", "70.0% correct and certified against 1 edge deletion", "55.0%", "61.0%", "ε ≥ 0.75"):
        assert words in text
    assert "It is private." not in text and len(summarise(full).splitlines()) <= 6


def test_stale_figures_never_stand_as_current(full):
    assert "Stale" not in Page(run_page(full)).text
    full.follow_weights("other weights")
    page = Page(run_page(full))
    for shown in (page.text.partition("Guarantees")[0], summarise(full)):
        assert not any(figure in shown for figure in ("70.0%", "80.0%", "0.800", "2.01", "0.75"))
    assert "no longer holds" in page.text
    assert all(alt.startswith("Stale.") for alt in page.alts)
    assert not full.metrics()
    assert "g" * 64 not in json.dumps(full.to_dict())


def test_a_failed_audit_is_an_alert(full):
    full.add(audit_claim("privacy", AUDIT | {"passed": False}))
    assert "Do not rely on it." in Page(run_page(full)).text and "Do not rely on it." in summarise(full)


def test_a_claim_of_an_unknown_guarantee_is_shown_and_logged_but_not_shared_under_privacy(full):
    chart = Chart("own", "Own chart", "x", "y", "", [Series("own curve", [(0, 0.5), (1, 0.25)])])
    figures = {"figures": [Figure("margin", 0.125)], "charts": [chart], "details": {"secret": 1}}
    full.add(Claim(kind="certificates", key="own", method="Own method", headline="12.5%", caption="held", **figures))
    page = Page(run_page(full))
    assert "Own method 12.5% held" in page.text and "own curve: 50.0% at 0, 25.0% at 1" in page.alts[-1]
    assert "Own method: 12.5% held (outside ε)" in summarise(full)
    assert full.metrics()["own_margin"] == 0.125 == full.shared(include_uncovered=True).metrics()["own_margin"]
    assert [claim.kind for claim in full.shared().claims] == ["privacy"]
    assert "d" * 64 not in json.dumps(full.shared().to_dict())


def test_a_plain_run_claims_nothing_and_needs_no_matplotlib(make_report, monkeypatch):
    for name in ("matplotlib", "lightning_graphtrust.report.plots"):
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delattr("lightning_graphtrust.report.plots", raising=False)
    text = Page(run_page(make_report())).text
    assert text.count("Not claimed") == 3
    assert "Outside ε" not in text


def test_users_text_stays_text(make_report):
    report, other = (make_report(curve=[0.5, 0.4], name=HOSTILE, config={HOSTILE: value}) for value in (HOSTILE, 1))
    report.add_scores("validation", {HOSTILE: 0.5})
    report.data["class_names"] = [HOSTILE]
    single = Page(run_page(report))
    several = Page(comparison_page(compare([Entry(HOSTILE, report), Entry("b", other)])))
    for page, times in ((single, 6), (several, 4)):
        assert page.text.count(HOSTILE) >= times
        assert "script" not in {tag for tag, _ in page.tags}
        assert not any("script" in picture for picture in page.pictures)


def test_secrets_and_lists_of_nodes_are_withheld(make_report):
    data = {"url": "https://ann:hunter2@example.org/g.csv?sig=abc123", "test_ids": ["patient-7"], "num_nodes": 51}
    text = Page(run_page(make_report(config={"data": data, "list": [{"api_key": "k-999"}]}))).text
    assert not any(secret in text for secret in ("hunter2", "abc123", "patient-7", "k-999"))
    assert "example.org/g.csv" in text
    assert "data.num_nodes 51" in text


def test_the_page_follows_a_request_and_its_shareable_copy_holds_only_what_epsilon_covers(graphtrust):
    private = "--privacy.noise_multiplier 5 --privacy.max_epsilon 9 --unlearning.num_shards 2 --smoothing.samples 50"
    graphtrust(f"{FIT} {private} --run_dir run")
    assert "No request has been made" in Page("run/report.html").text
    digest = json.loads(Path("run/report.json").read_bytes())["data_digest"]
    graphtrust("report --run_dir run --shareable --out early.html")
    assert digest in Page("run/report.html").text and digest not in Page("early.html").source
    graphtrust("forget --run_dir run --nodes 101 102 103 104 105 106")
    report, page = json.loads(Path("run/report.json").read_bytes()), Page("run/report.html")
    receipt = report["unlearning"]["receipts"][0]
    for words in ("6 nodes Retrained, not replayable", "no longer holds", "144 nodes"):
        assert words in page.text
    assert receipt["subjects"][0].partition(":")[2] not in page.source and digest not in page.source

    graphtrust("report --run_dir run --shareable --out public")
    copy = Page("public/report.html")
    assert report["privacy"]["statement"] in copy.text
    assert "no longer holds" in copy.text and "Shard balance" in page.text and "Shard balance" not in copy.text
    for text in (copy.text, Path("public/report.json").read_text(encoding="utf-8")):
        assert not any(secret in text for secret in (receipt["completed_at"], "144 nodes", "shard_sizes"))
    assert "would replace" in graphtrust("report --run_dir run --shareable --out run", status=1).err

    Path("run/report.html").unlink()
    graphtrust("report --run_dir run")
    assert Page("run/report.html").pictures == page.pictures


def test_the_report_command_imports_no_torch(graphtrust):
    graphtrust(f"{FIT} --privacy.noise_multiplier 5 --privacy.max_epsilon 9 --unlearning.num_shards 2 --run_dir run")
    script = "import sys; from lightning_graphtrust.cli import main; sys.exit(main() or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, "report", "--run_dir", "run"], check=True)
