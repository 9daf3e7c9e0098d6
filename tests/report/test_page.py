import json
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from pages import Page

from lightning_graphtrust.report import document
from lightning_graphtrust.report.comparison import Entry, compare
from lightning_graphtrust.report.page import comparison_page, run_page
from lightning_graphtrust.report.summary import summarise

HOSTILE = '=1+1 <script>alert("x")</script> $\\frac{ {{ 7 * 7 }}'
FIT = "fit --data.num_nodes 150 --model.arch linear --trainer.max_epochs 3"


@pytest.fixture
def full(make_report):
    report = make_report(epsilon=2.001, curve=[0.8, 0.7, 0.4])
    report["audit"] = {"privacy": {"epsilon_lower_bound": 0.75, "epsilon_claimed": 2.001, "statement": "Audited."}}
    report["certificates"]["smoothing"] |= {
        "heat_map": {
            "rows": "edge_additions",
            "columns": "edge_deletions",
            "certified_accuracy": [[0.8, 0.7], [0.3, 0]],
        },
        "attack": {"statement": "Attacked.", "unit": "edge_deletions", "accuracy": {"0": 0.8, "2": 0.55}},
        "baseline": {"statement": "No edges.", "accuracy": 0.61},
        "collective": {
            **{"statement": "All at once.", "unit": "edge_deletions", "budgets": [0, 10, 1000]},
            **{"certified_ratio": [1, 0.9, 0.25], "naive_ratio": [1, 0.1, 0]},
        },
    }
    return report


def test_the_page_has_every_section_in_order_and_loads_nothing(full):
    page = Page(run_page(full, "model: {init_args: {lr: 0.25}}"))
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


def test_the_summary_has_every_finding(full):
    certificate = full["certificates"]["smoothing"]
    full["certificates"] |= {
        "pagerank": certificate | {"stale": True},
        "edge_hash": certificate | {"statement": "Hashed."},
    }
    text = " ".join(summarise(full).split())
    for words in (
        "0.400 at 2",
        "0.250 at 1000",
        "0.550 at 2",
        "Accuracy 0.610",
        "Audited.",
        "Stale (pagerank)",
        "Hashed.",
    ):
        assert words in text


def test_stale_figures_never_stand_as_current(full):
    assert "Stale" not in Page(run_page(full, "")).text
    document.mark_stale(full)
    page = Page(run_page(full, ""))
    tiles = page.text.partition("Guarantees")[0]
    assert "70.0%" not in tiles
    assert "was 80.0% before the last request" in tiles
    assert "no longer holds" in page.text
    assert "Audit (stale, outside ε)" in page.text
    assert all(alt.startswith("Stale.") for alt in page.alts[1:])
    assert "Audited." not in summarise(full)


def test_a_failed_audit_is_an_alert(full):
    full["audit"]["privacy"]["passed"] = False
    assert "Do not rely on it." in Page(run_page(full, "")).text


def test_a_plain_run_claims_nothing_and_needs_no_matplotlib(make_report, monkeypatch):
    for name in ("matplotlib", "lightning_graphtrust.report.plots"):
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delattr("lightning_graphtrust.report.plots", raising=False)
    text = Page(run_page(make_report(), "")).text
    assert text.count("Not claimed") == 3
    assert "Outside ε" not in text


def test_users_text_stays_text(make_report):
    report = make_report(curve=[0.5, 0.4], name=HOSTILE, validation={HOSTILE: 0.5})
    report["data"]["class_names"] = [HOSTILE]
    single = Page(run_page(report, json.dumps({HOSTILE: HOSTILE})))
    several = Page(comparison_page(compare([Entry(HOSTILE, report, {"a": HOSTILE}), Entry("b", report, {"a": 1})])))
    for page, times in ((single, 6), (several, 4)):
        assert page.text.count(HOSTILE) >= times
        assert "script" not in {tag for tag, _ in page.tags}
        assert not any("script" in picture for picture in page.pictures)


def test_secrets_and_lists_of_nodes_are_withheld(make_report):
    data = {"url": "https://ann:hunter2@example.org/g.csv?sig=abc123", "test_ids": ["patient-7"], "num_nodes": 51}
    text = Page(run_page(make_report(), json.dumps({"data": data, "list": [{"api_key": "k-999"}]}))).text
    assert not any(secret in text for secret in ("hunter2", "abc123", "patient-7", "k-999"))
    assert "example.org/g.csv" in text
    assert "data.num_nodes 51" in text


def test_the_page_follows_a_request_and_its_shareable_copy_holds_only_what_epsilon_covers(graphtrust):
    private = "--privacy.noise_multiplier 5 --privacy.max_epsilon 9 --unlearning.num_shards 2 --smoothing.samples 50"
    graphtrust(f"{FIT} {private} --run_dir run")
    assert "No request has been made" in Page("run/report.html").text
    digest = json.loads(Path("run/report.json").read_bytes())["certificates"]["smoothing"]["graph_digest"]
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
    assert "Not shown" in copy.text
    assert len(copy.pictures) == 1
    for text in (copy.text, Path("public/report.json").read_text(encoding="utf-8")):
        assert not any(secret in text for secret in (receipt["completed_at"], "144 nodes", "shard_sizes"))
    assert "would replace" in graphtrust("report --run_dir run --shareable --out run", status=1).err

    Path("run/report.html").unlink()
    graphtrust("report --run_dir run")
    assert Page("run/report.html").pictures == page.pictures
