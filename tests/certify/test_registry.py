"""A certificate from outside the package reaches the command line, predict and the report through the registry."""

import csv
import json
import sys
from importlib import import_module
from itertools import combinations
from pathlib import Path

import pytest
import torch
from helpers import fit
from plain import Plain, make_graph

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.core import registry


@pytest.fixture
def plugin(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "examples")
    monkeypatch.setattr(registry, "_ENTRIES", dict(registry._ENTRIES))
    monkeypatch.setenv(registry.PLUGINS, "own_certificate")
    yield
    sys.modules.pop("own_certificate", None)
    registry._import_plugins.cache_clear()


@pytest.mark.parametrize("shards", ["", "--unlearning.num_shards 2"])
def test_it_is_trained_for_reported_and_served(plugin, graphtrust, monkeypatch, shards):
    printed = graphtrust(f"fit --data.num_nodes 150 --trainer.max_epochs 5 --columns.groups 3 {shards} --run_dir a").out
    assert "against 1 feature column" in printed and "Column voting" in Path("a/report.html").read_text()
    graphtrust("certify --run_dir a --certificate columns --columns.groups 5 --out tested.csv")
    section = json.loads(Path("a/report.json").read_text())["certificates"]["columns"]
    tested = list(csv.DictReader(Path("tested.csv").read_text().splitlines()))
    served = list(csv.DictReader(graphtrust("predict --run_dir a").out.splitlines()))
    assert all(row in served for row in tested) and "5 groups" in section["statement"]
    assert section["certified_ratio"]["1"] == sum(int(row["radius_feature_columns"]) > 0 for row in tested) / len(
        tested
    )

    monkeypatch.delenv(registry.PLUGINS)
    del registry._ENTRIES["columns"]
    assert "columns" in graphtrust("predict --run_dir a", status=1).err  # Never the uncertified pass in its place.


def test_the_example_is_sound(plugin):
    certificate, module, data = import_module("own_certificate").ColumnCertificate(4), Plain(), make_graph()
    fit(module, data, certificate, epochs=20)
    clean = certificate.predict(module, data)
    changed = torch.zeros(60, dtype=torch.bool)
    for columns in (*combinations(range(8), 1), *combinations(range(4), 2)):
        attacked = data.clone()
        attacked.x[:, columns] = 100 * torch.randn(60, len(columns))
        turned = certificate.predict(module, attacked).label != clean.label
        assert not (turned & (clean.radius["feature_columns"] >= len(columns))).any()
        changed |= turned
    assert changed.any() and clean.radius["feature_columns"].max() > 0


def test_an_unregistered_or_taken_key_and_a_missing_plugin_are_errors(plugin, monkeypatch):
    certificate = import_module("own_certificate").ColumnCertificate()
    certificate.role = "rows"
    with pytest.raises(GraphTrustError, match="No guarantee is registered as 'rows'"):
        fit(Plain(), make_graph(), certificate)
    with pytest.raises(GraphTrustError, match="'smoothing' is taken"):
        registry.register("smoothing", "certificate", "Mine", type(certificate))
    monkeypatch.setenv(registry.PLUGINS, "no_such_module")
    with pytest.raises(GraphTrustError, match="no_such_module cannot be imported"):
        registry.keys()
