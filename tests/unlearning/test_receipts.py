"""What an outsider can check, and a run's life on the command line."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import fit, same_bits
from plain import make_graph

from lightning_graphtrust import GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import ShardedUnlearning
from lightning_graphtrust.unlearning import check_proof, check_receipts


def fitted(store="store"):
    data = make_graph(features=200).update({"node_id": [f"person-{row}" for row in range(60)]})
    fit(NodeClassifier(arch="ridge"), data, callback := ShardedUnlearning(store))
    for ids in ([1, 2], [3], [4]):
        callback.forget([f"person-{row}" for row in ids])
    return callback


@pytest.fixture
def operator():
    """An auditor's copy, in `audit`, has neither the key nor the data."""
    callback = fitted()
    shutil.copytree("store/receipts", "audit/receipts")
    shutil.copy("store/chain.json", "audit")
    return callback


def receipt(number):
    return Path(f"audit/receipts/{number:06d}.json")


def edit(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


def swap():
    first, second = receipt(1).read_bytes(), receipt(2).read_bytes()
    receipt(1).write_bytes(second), receipt(2).write_bytes(first)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: edit(receipt(2), completed_at="1999"), "altered"),
        (lambda: edit(receipt(2), format=1), "altered"),
        (lambda: edit(receipt(3), subjects=[]), "altered"),
        (lambda: receipt(1).unlink(), "Receipt 1 is missing"),
        (lambda: receipt(3).unlink(), "Receipt 3 is missing"),
        (lambda: (receipt(3).unlink(), edit("audit/chain.json", receipts=2)), "altered"),
        (lambda: shutil.copy(receipt(3), receipt(4)), "out of order"),
        (lambda: receipt(2).write_text('{"guarantee": "forged",' + receipt(2).read_text()[1:]), "field twice"),
        (swap, "out of order"),
        (lambda: (fitted("other"), shutil.copytree("other", "audit", dirs_exist_ok=True)), "not signed with the key"),
    ],
)
def test_a_changed_removed_or_reordered_receipt_fails(operator, damage, message):
    key = operator.result.public_key
    assert check_receipts("audit", key).receipts == operator.result.receipts
    damage()
    with pytest.raises(GraphTrustError, match=message):
        check_receipts("audit", key)


def test_an_older_copy_is_noticed_by_whoever_knows_a_later_receipt(operator):
    later = operator.forget(["person-5"])
    assert "newest" in check_receipts("audit").not_shown[-1]
    assert check_receipts("store", known=later.signature).reaches == 4
    with pytest.raises(GraphTrustError, match="cut off"):
        check_receipts("audit", known=later.signature)
    with pytest.raises(GraphTrustError, match="cut off"):
        check_proof(operator.prove("person-5"), check_receipts("audit"))


def test_a_proof_shows_one_id_and_binds_even_the_operator(operator):
    proof, chain = operator.prove("person-2"), check_receipts("audit")
    assert "Receipt 1" in check_proof(proof, chain) and "'person-2' was forgotten" in check_proof(proof, chain)
    shown = json.dumps(proof) + "".join(path.read_text() for path in Path("audit").rglob("*.json"))
    assert shown.count("person-") == 1 and proof["salt"] != operator.prove("person-1")["salt"]
    with pytest.raises(GraphTrustError, match="altered"):
        check_proof(proof | {"ids": ["person-9"]}, chain)
    lie = operator._served.model.store.signed_in_public("proof", proof | {"ids": ["person-9"]})
    with pytest.raises(GraphTrustError, match="does not name 'person-9'"):
        check_proof(lie, chain)
    with pytest.raises(GraphTrustError, match="No receipt names"):
        operator.prove("person-9")


def test_the_public_check_loads_no_torch(operator):
    Path("proof.json").write_text(json.dumps(operator.prove("person-3")))
    script = (
        "import sys; from lightning_graphtrust.cli import main; "
        "status = main('verify --receipts_only --run_dir audit --proof proof.json'.split()); "
        "sys.exit(status or bool({'torch', 'lightning', 'torch_geometric'} & set(sys.modules)))"
    )
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "all 3 receipt(s)" in shown and "'person-3' was forgotten" in shown and "does not show" in shown


def test_receipts_of_format_1_stay_as_they_are_and_join_the_chain(graphtrust):
    shutil.copytree(Path(__file__).parents[1] / "stored/format_1/sharded", "run")
    old = Path("run/store/receipts/000001.json")
    content, check = old.read_bytes(), "verify --receipts_only --run_dir run"
    assert "format 1" in graphtrust(check, status=1).err
    graphtrust("forget --run_dir run --nodes 4")
    graphtrust("prove --run_dir run --id 3 --out proof.json")
    Path("run/store.key").unlink()
    shown = graphtrust(f"{check} --proof proof.json").out
    assert old.read_bytes() == content and "all 2 receipt(s)" in shown and "operator's signed word" in shown
    edit(old, completed_at="1999")
    assert "altered" in graphtrust(check, status=1).err


def test_a_run_takes_in_next_weeks_tables(graphtrust):
    def predicted(run):
        graphtrust(f"predict --run_dir {run} --out {run}.csv")
        return pd.read_csv(f"{run}.csv").set_index("id").sort_index()

    ids = [f"c{row}" for row in range(60)]
    nodes = pd.DataFrame({"id": ids, "score": [row % 2 + row % 7 / 9 for row in range(60)], "label": list("ab") * 30})
    edges = pd.DataFrame({"source": ids[2:], "target": ids[:-2]})
    tables = {"n1": nodes[:40], "e1": edges[:38], "n2": nodes[40:], "e2": edges}
    tables["labels"] = pd.DataFrame({"id": ["c5", "c8"], "label": ["a", "b"]})
    nodes = nodes.assign(label=nodes.label.mask(nodes.id == "c8", "b"))
    tables |= {"n": nodes[nodes.id != "c5"], "e": edges[(edges != "c5").all(axis=1)]}
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    start = "fit --data TableDataModule --unlearning.num_shards 2 --trainer.max_epochs 2"
    graphtrust(f"{start} --data.nodes n1.csv --data.edges e1.csv --run_dir run")
    graphtrust("forget --run_dir run --nodes c5 --features c7")
    update = "update --run_dir run --nodes n2.csv --edges e2.csv"
    assert "Nothing has been changed" in graphtrust(f"{update} --dry_run").out
    shown = " ".join(graphtrust(update).out.split())
    assert "nodes added: 20" in shown and "forgotten nodes left out: 1" in shown
    assert "nodes corrected: 1" in graphtrust("update --run_dir run --nodes labels.csv").out
    assert "--restore_features" in graphtrust("update --run_dir run --nodes n.csv").out
    graphtrust("update --run_dir run --nodes n.csv --restore_features c7")
    graphtrust(f"{start} --data.nodes n.csv --data.edges e.csv --run_dir fresh")
    pd.testing.assert_frame_equal(predicted("run"), predicted("fresh"), atol=1e-6)
    assert json.loads(Path("run/report.json").read_bytes())["graph"]["nodes"] == 59
    refit = "fit -c run/config.yaml --run_dir again"
    assert "may be the old ones" in graphtrust(refit, status=1).err
    assert "59 nodes" in graphtrust(f"{refit} --data.nodes n.csv --data.edges e.csv").out
    assert "There is no node" in graphtrust("forget --run_dir run --nodes c99", status=1).err
    assert "did not hold 1" in graphtrust("forget --run_dir run --nodes c99 --record_unknown").out
    assert "chain of 6" in graphtrust("verify --run_dir run").out


def test_a_run_of_snapshots_takes_in_the_next_one_and_survives_a_rollback(graphtrust):
    def write(name, weeks, without=None):
        rows = [
            (f"c{row}", week, row % 2 + week / 9, "ab"[row % 2]) for week in range(weeks) for row in range(30 + week)
        ]
        nodes = pd.DataFrame(rows, columns=["id", "time", "score", "label"])
        edges = pd.DataFrame([(f"c{row}", f"c{row + 2}", week) for week in range(weeks) for row in range(25)])
        nodes[nodes.id != without].to_csv(f"{name}n.csv", index=False)
        edges[(edges != without).all(axis=1)].to_csv(f"{name}e.csv", index=False, header=["source", "target", "time"])
        return f"--data.nodes {name}n.csv --data.edges {name}e.csv"

    def weights(run):
        return ShardedUnlearning.open(f"{run}/store", NodeClassifier()).ensemble

    start = "fit --data EvolvingDataModule --data.val_from 1 --data.test_from 2 --unlearning.num_shards 2"
    start += " --trainer.max_epochs 2"
    periods = "--data.val_from 2 --data.test_from 3"
    graphtrust(f"{start} {write('first', 3)} --run_dir run")
    shutil.copytree("run/store", "backup")
    graphtrust("forget --run_dir run --nodes c5")
    graphtrust(f"update --run_dir run {write('next', 4).replace('data.', '')} {periods}")
    graphtrust(f"{start} {write('clean', 4, 'c5')} {periods} --run_dir fresh")
    assert same_bits(weights("run"), weights("fresh"))
    shutil.rmtree("run/store")
    shutil.copytree("backup", "run/store")
    assert "rolled back" in graphtrust("test --run_dir run", status=1).err
    refit = f"fit -c run/config.yaml {write('next', 4)} {periods} --run_dir again"
    graphtrust(f"{refit} --unlearning.source_is_corrected true")  # The lost update changed the split of stored rows.
    assert same_bits(weights("again"), weights("fresh"))
