"""Format 2, read as docs/store.md describes it and with none of our code. A change here needs a new format number."""

import hmac
import json
import zlib
from pathlib import Path

import pytest
import safetensors.torch
import torch
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from helpers import fit
from plain import Plain, make_graph

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.callbacks import ShardedUnlearning

FIELDS = {
    "manifest": "format signature salt plan recipe environment schema initial_weights layout shards requests "
    "tombstones emptied_classes",
    "plan": "num_shards partition repair aggregate seed",
    "shard": "fingerprint objects class_counts ledger dropped environment",
    "parts": "object nodes edges train_nodes val_nodes test_nodes checksum",
    "borders": "object edges edges_to_shards",
    "index": "object",
    "journal": "format signature number request_id requested_at kind subjects commitments details erasure shards",
    "erasure": "nodes features edges",
    "receipt": "format signature number request_id requested_at completed_at kind subjects guarantee statement "
    "partition shards_retrained shards_dropped manifest_before manifest_after configuration_digest environment_digest "
    "files_purged outside_our_control previous details commitments",
}


def sign(purpose, content):
    return hmac.new(Path("store.key").read_bytes(), purpose + b"\0" + content, "sha256").hexdigest()


def canonical(body):
    return json.dumps(body, sort_keys=True, separators=(",", ":")).encode()


def signature(body):
    return sign(b"document", canonical(body))


def document(name):
    found = json.loads(Path("store", name).read_bytes())
    assert found["format"] == 2
    assert found["signature"] == signature({key: value for key, value in found.items() if key != "signature"})
    return found


def tensors(name):
    content = Path("store/objects", name).read_bytes()
    assert name == sign(b"object", content) + ".safetensors"
    return safetensors.torch.load(content)


def has_fields(found, kind):
    return set(found) == set(FIELDS[kind].split())


@pytest.fixture
def fitted():
    callback = ShardedUnlearning("store", 2, aggregate="similarity")
    fit(Plain(), make_graph(), callback, epochs=1)
    return callback


def test_the_manifest_and_its_objects(fitted):
    fitted.forget([101])
    manifest, data = document("manifest.json"), make_graph()
    assert has_fields(manifest, "manifest") and has_fields(manifest["plan"], "plan")
    assert all(has_fields(entry, kind) for kind, entries in manifest["layout"].items() for entry in entries)
    assert [len(manifest["layout"][kind]) for kind in ("parts", "borders", "index")] == [4, 4, 2]
    assert manifest["tombstones"] == {"node:" + hmac.digest(sign(b"node key", b"").encode(), b"101", "sha256").hex(): 1}

    edges, places = [], {}
    for number, entry in enumerate(manifest["layout"]["parts"]):
        part, border = tensors(entry["object"]), tensors(manifest["layout"]["borders"][number]["object"])
        rows, ids = part["nodes/graphtrust_row"], part["nodes/node_id"].tolist()
        assert json.loads(part["header"].numpy().tobytes())["nodes"]["x"] == {}
        assert torch.equal(part["nodes/x"], data.x[rows]) and ids == (rows + 100).tolist()
        sums = (zlib.crc32(data.x[node - 100].numpy().tobytes() + str(node).encode()) for node in ids)
        assert entry["checksum"] == sum(sums)
        edges += rows[part["edge_index"]].T.tolist()
        edges += border["edge_index"][:, ~border["edges/graphtrust_inward"]].T.tolist()
        places |= dict.fromkeys(ids, number)
    assert sorted(edges) == [pair for pair in data.edge_index.T.tolist() if 1 not in pair]
    for entry in manifest["layout"]["index"]:
        index = tensors(entry["object"])
        assert [places[node] for node in index["nodes/node_id"].tolist()] == index["nodes/x"].tolist()
    for number, shard in enumerate(manifest["shards"]):
        assert has_fields(shard, "shard") and tensors(shard["objects"]["histograms"])["histograms"].shape == (1, 6, 8)
        assert torch.equal(
            tensors(shard["objects"]["weights"])["first.bias"], fitted.ensemble.members[str(number)].first.bias
        )


def test_the_journal_and_the_receipt(fitted, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(GraphTrustError, match="stays open"):
        patch.setattr(Plain, "training_step", lambda *_: 1 / 0)
        fitted.forget([101])
    journal = document("journal.json")
    assert has_fields(journal, "journal") and has_fields(journal["erasure"], "erasure")
    assert fitted.result.requests == 1 and not Path("store/journal.json").exists()
    receipt, chain = (json.loads(Path("store", name).read_bytes()) for name in ("receipts/000001.json", "chain.json"))
    key = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(sign(b"signing key", b""))).public_key()
    for purpose, each in ((b"receipt", receipt), (b"chain", chain)):
        body = {name: value for name, value in each.items() if name != "signature"}
        key.verify(bytes.fromhex(each["signature"]), purpose + b"\0" + canonical(body))
    assert (chain["public_key"], chain["last"]) == (key.public_bytes_raw().hex(), receipt["signature"])
    assert has_fields(receipt, "receipt") and receipt["kind"] == "node" and "fresh sharded fit" in receipt["statement"]
    assert receipt["manifest_after"] == document("manifest.json")["signature"]


def test_not_even_the_key_can_test_a_guess_of_what_was_forgotten(fitted):
    before, names = document("manifest.json"), {path.stem for path in Path("store/objects").iterdir()}
    receipt = fitted.forget(features=[101])
    (shard,) = receipt.shards_retrained
    assert set(receipt.files_purged) == {f"parts/{shard}", f"weights/{shard}"}
    gone = names - {path.stem for path in Path("store/objects").iterdir()}
    left = b"".join(path.read_bytes() for path in Path("store").rglob("*") if path.is_file())
    assert len(gone) == 2 and not any(each.encode() in left for each in (*gone, before["salt"]))
    assert receipt.manifest_before == before["signature"]
