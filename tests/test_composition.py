"""The guarantees together."""

import json
from itertools import permutations
from pathlib import Path

import pytest
import torch
from helpers import fit, same_bits, weights
from plain import Plain, loader, make_graph

from lightning_graphtrust import GraphTrustError, GraphTrustWarning
from lightning_graphtrust.callbacks import DifferentialPrivacy, ShardedUnlearning, SmoothingCertificate
from lightning_graphtrust.privacy import randomness

pytestmark = pytest.mark.filterwarnings("ignore:Each private shard")


def private_shards(data=None, num_shards=2, max_epsilon=3.2):
    privacy, unlearning = DifferentialPrivacy(2.0, max_epsilon=max_epsilon), ShardedUnlearning("store", num_shards)
    fit(Plain(), make_graph() if data is None else data, privacy, unlearning)
    return privacy, unlearning


def members_of(unlearning, shard):
    ids = [str(node) for node in range(100, 136)]
    return [node for node, number in zip(ids, unlearning._plan.assign(ids), strict=True) if number == shard]


def test_the_order_of_the_callbacks_does_not_matter(monkeypatch):
    monkeypatch.setattr(randomness, "gaussian", lambda shape, device: torch.ones(shape, dtype=torch.float64))
    outcomes = []
    for order in permutations(range(3)):
        callbacks = [
            DifferentialPrivacy(8.0, max_epsilon=9),
            SmoothingCertificate(samples=30, seed=0),
            ShardedUnlearning(num_shards=2),
        ]
        trainer = fit(Plain(dropout=0.0), make_graph(), *(callbacks[index] for index in order))
        trainer.test(callbacks[2].ensemble, loader(make_graph()), verbose=False)
        outcomes.append(
            [callback.result.to_dict() | dict.fromkeys(("store_id", "state", "public_key")) for callback in callbacks]
        )
    assert all(outcome == outcomes[0] for outcome in outcomes)
    privacy, _, unlearning = outcomes[0]
    assert 7.9 < privacy["epsilon"] <= 8 and unlearning["aggregate"] == "mean"


def test_retraining_spends_one_shards_budget_until_the_shard_is_dropped():
    privacy, unlearning = private_shards()
    assert privacy.result.epsilon <= 2
    first, second, third = members_of(unlearning, 0)[:3]
    untouched = weights(unlearning.ensemble.members["1"])

    assert unlearning.forget([159]).guarantee == "not used in training" and privacy.result.epsilon <= 2
    assert unlearning.forget([first]).guarantee == "retrained, not replayable"
    assert privacy.result.epsilon == pytest.approx(2.95, abs=0.03)
    receipt = unlearning.forget([second])
    assert (receipt.guarantee, receipt.shards_dropped) == ("shard dropped", (0,))
    assert list(unlearning.ensemble.members) == ["1"]
    assert torch.equal(weights(unlearning.ensemble.members["1"]), untouched)
    assert unlearning.forget([third]).shards_retrained == ()

    unlearning.forget(members_of(unlearning, 1)[:1])  # The shards are disjoint, so this adds nothing to the maximum.
    assert ShardedUnlearning.open("store", Plain()).privacy_result == privacy.result
    assert privacy.result.epsilon == pytest.approx(2.95, abs=0.03)
    assert not unlearning.verify().replayed
    unlearning.forget(members_of(unlearning, 1)[1:2])
    with pytest.raises(GraphTrustError, match="No shard is left"):
        unlearning.ensemble(make_graph().x, make_graph().edge_index)


def test_a_crashed_attempt_is_charged(monkeypatch):
    _, unlearning = private_shards(max_epsilon=5)
    with monkeypatch.context() as patch, pytest.raises(GraphTrustError, match="ZeroDivisionError"):
        patch.setattr(Plain, "on_train_end", lambda _: 1 / 0)
        unlearning.forget([101])
    assert ShardedUnlearning.open("store", Plain()).privacy_result.epsilon == pytest.approx(3.72, abs=0.04)


def test_empty_private_shards_train_on_noise_and_keep_no_class_counts():
    data = make_graph()
    data.train_mask = torch.arange(60) < 1
    with pytest.warns(GraphTrustWarning, match="Each private shard"):
        _, unlearning = private_shards(data, num_shards=3)
    assert sorted(unlearning.result.shard_sizes) == [0, 0, 1]
    assert all(member.second.bias.all() for member in unlearning.ensemble.members.values())
    assert unlearning.ensemble.log_priors.tolist() == [[0] * 3] * 3
    assert not any(shard["class_counts"] for shard in json.loads(Path("store/manifest.json").read_text())["shards"])


def test_a_shards_seed_does_not_replay_its_noise():
    fits = [ShardedUnlearning(num_shards=1) for _ in range(2)]
    for unlearning in fits:
        fit(Plain(), make_graph(), unlearning, DifferentialPrivacy(2.0, max_epsilon=2))
    assert not same_bits(fits[0].ensemble, fits[1].ensemble)


def test_shards_train_with_smoothing_noise():
    fits = [ShardedUnlearning(num_shards=1) for _ in range(3)]
    others = [[], [SmoothingCertificate(train_noise=False)], [SmoothingCertificate()]]
    for unlearning, smoothing in zip(fits, others, strict=True):
        fit(Plain(), make_graph(), unlearning, *smoothing)
    assert same_bits(fits[0].ensemble, fits[1].ensemble) and not same_bits(fits[0].ensemble, fits[2].ensemble)


def test_privacy_with_shards_needs_a_cap_and_stable_ids():
    with pytest.raises(GraphTrustError, match="needs max_epsilon"):
        private_shards(max_epsilon=None)
    with pytest.raises(GraphTrustError, match="needs stable ids"):
        private_shards(make_graph(ids=False))


def test_one_logits_fn_serves_all_three():
    class NoForward(Plain):
        def forward(self, *args):
            return {"logits": super().forward(*args)}

        def loss(self, batch, mask):
            return torch.nn.functional.cross_entropy(self(batch.x, batch.edge_index)["logits"][mask], batch.y[mask])

    smoothing = SmoothingCertificate(
        samples=30, logits_fn=lambda module, data: module(data.x, data.edge_index)["logits"]
    )
    unlearning = ShardedUnlearning(num_shards=2)
    trainer = fit(NoForward(), make_graph(), unlearning, DifferentialPrivacy(8.0, max_epsilon=9), smoothing)
    trainer.test(unlearning.ensemble, loader(make_graph()), verbose=False)
    assert len(smoothing.result.labels) == 12
