"""Verifying a store that was trained on another machine."""

import pytest
import torch
from helpers import fit
from plain import Plain, make_graph

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.callbacks import ShardedUnlearning
from lightning_graphtrust.unlearning import codec


def fitted(store, data=None):
    fit(Plain(), data or make_graph(), callback := ShardedUnlearning(store, num_shards=2), epochs=5)
    return callback


def forge(callback, change, **environment):
    """As the key's holder could: give shard 0 other weights, and say where it was trained."""
    store = callback._served.model.store
    manifest = store.manifest()
    shard = manifest["shards"][0]
    weights = codec.decode_tensors(store.get(shard["objects"]["weights"]))
    shard["objects"]["weights"] = store.put(codec.encode_tensors({n: change(n, t) for n, t in weights.items()}))
    shard["environment"] |= environment
    store.write(store.manifest_path, manifest)
    store.purge(manifest)


def rounded(_, tensor):
    return torch.nextafter(tensor, tensor + 1)


def test_other_bits_pass_only_from_another_processor():
    callback = fitted("store")
    forge(callback, rounded)
    with pytest.raises(GraphTrustError, match="shard 0's weights differ"):
        callback.verify()
    forge(callback, rounded, arithmetic="other")
    found = callback.verify()
    assert not found.replayed and 0 < found.largest_difference < 1e-6 and not found.unjudged
    assert f"{found.largest_difference:.1e}" in found.statement and "bit for bit" not in found.statement


@pytest.mark.parametrize("request_", ["nodes", "features"])
def test_weights_from_before_a_request_fail_on_any_processor(request_):
    callback, data = fitted("before"), make_graph()
    node = int(next(node for node, shard in callback.assignment.items() if shard == 0)) - 100
    data.x[node] = 0
    old = callback.ensemble.members["0"].state_dict()
    after = fitted("after", data.subgraph(torch.arange(60) != node) if request_ == "nodes" else data)
    forge(after, lambda name, _: old[name], processor="other")
    with pytest.raises(GraphTrustError, match="more than another processor explains"):
        after.verify()


def test_weights_from_another_device_are_said_to_be_unconfirmed():
    callback = fitted("store")
    forge(callback, lambda _, tensor: -tensor, device="cuda")
    found = callback.verify()
    assert found.unjudged == (0,) and "NOT confirmed" in found.statement
