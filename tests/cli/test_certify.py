"""graphtrust certify: the PageRank and collective certificates, the attack and the baseline."""

import csv
import json
from pathlib import Path

import pytest
import torch

from lightning_graphtrust.cli.run import Run
from lightning_graphtrust.core.graph import from_data

FIT = "fit --data.num_nodes 150 --trainer.max_epochs 15 --model.hidden_channels 16 --run_dir a"


def certificates():
    return json.loads(Path("a/report.json").read_text())["certificates"]


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def assert_bounded(section):
    attacked = section["attack"]["accuracy"]
    assert all(section["certified_accuracy"][radius] <= accuracy for radius, accuracy in attacked.items())
    assert min(attacked.values()) < attacked["0"] and section["attack"]["unit"] == section["radius_unit"]


def test_pagerank_is_the_default_for_its_models_and_the_written_flips_turn_their_nodes(graphtrust):
    graphtrust(f"{FIT} --model.arch ppnp")
    graphtrust("certify --run_dir a")
    assert list(certificates()) == ["pagerank"] and 0 < certificates()["pagerank"]["baseline"]["accuracy"] <= 1

    flags = "--pagerank.threat add_remove --pagerank.local_budget 1 --out nodes.csv --flips flips.csv --attack"
    printed = graphtrust(f"certify --run_dir a {flags}").out
    section = certificates()["pagerank"]
    assert_bounded(section)
    assert "An attack with" in printed and "without edges" in printed

    run = Run(Path("a"), [])
    run.module.load_state_dict(run.weights)
    graph, names = from_data(run.datamodule.graph), run.report["data"]["class_names"]
    row_of, attacks = {node: row for row, node in enumerate(graph.ids)}, {}
    for flip in rows("flips.csv"):
        attacks.setdefault((flip["label"], flip["rival"]), set()).add((row_of[flip["source"]], row_of[flip["target"]]))
    turned = [node for node in rows("nodes.csv") if node["attacked"].lower() in ("true", "1")]
    assert len(turned) == round(section["attacked"] * section["num_nodes"]) > 0
    for node in turned:
        edges = set(map(tuple, graph.edge_index.T.tolist())) ^ attacks[node["label"], node["rival"]]
        label = int(run.module.eval()(graph.x, torch.tensor(sorted(edges)).T)[row_of[node["id"]]].argmax())
        assert (names[label] if names else str(label)) != node["label"]

    Path("a/fixed_edges.csv").rename("tree.csv")
    graphtrust("certify --run_dir a --pagerank.fixed tree.csv --pagerank.baseline false")
    again = certificates()["pagerank"]
    assert all(again[key] == section[key] for key in ("certified_ratio", "fixed_edges_digest"))
    assert "attack" not in again and "baseline" not in again


def test_robust_training_and_a_global_budget(graphtrust):
    graphtrust(
        "fit --data.num_nodes 60 --trainer.max_epochs 3 --model.arch feature_propagation -c callbacks/pagerank.yaml "
        "--pagerank.strength 9 --pagerank.robust_loss cem --pagerank.baseline false --run_dir a"
    )
    local = certificates()["pagerank"]["certified_ratio"]["9"]
    graphtrust("certify --run_dir a --pagerank.global_budget 1 --attack 9")
    section = certificates()["pagerank"]
    assert local < section["certified_ratio"]["9"] and "1 in all" in section["statement"]
    assert section["certified_accuracy"]["9"] <= section["attack"]["accuracy"]["9"]


@pytest.mark.parametrize("shards", ["", "--unlearning.num_shards 2"])
def test_both_votes_are_attacked_and_smoothing_is_collective(graphtrust, shards):
    smoothing = "--smoothing.samples 300 --smoothing.collective true --smoothing.collective_budgets [0,1,4]"
    printed = graphtrust(f"{FIT} {shards} {smoothing} --smoothing.seed 0 --smoothing.baseline false").out
    collective = certificates()["smoothing"]["collective"]
    assert collective["receptive_field"] == {"hops": 2, "edge_hops": 2} and "of the predictions withstand" in printed
    assert collective["certified_ratio"][2] > collective["naive_ratio"][2]

    graphtrust("certify --run_dir a --certificate smoothing edge_hash --attack 40 --out nodes.csv")
    assert certificates()["smoothing"]["collective"] == collective and "baseline" in certificates()["edge_hash"]
    for key, section in certificates().items():
        assert len(rows(f"nodes.{key}.csv")) == section["num_nodes"]
        assert section["certified_accuracy"]["0"] <= section["attack"]["accuracy"]["0"]
        assert section["attack"]["accuracy"]["40"] < section["attack"]["accuracy"]["0"]


def test_what_does_not_apply_is_refused_and_leaves_the_report(graphtrust):
    graphtrust("fit --data.num_nodes 60 --trainer.max_epochs 1 --run_dir a")
    for flags, message in (
        ("--certificate pagerank", "SmoothingCertificate certifies any model"),
        ("--flips flips.csv", "--certificate pagerank"),
        ("--attack -1", "at least 0"),
        ("--smoothing.collective true --smoothing.collective_kinds [feature_deletions]", "says nothing of"),
    ):
        assert message in graphtrust(f"certify --run_dir a {flags}", status=1).err
    assert certificates() is None
