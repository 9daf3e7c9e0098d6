"""Votes from two processes."""

import pytest
import torch
from helpers import DDP, make_trainer, on_two_ranks
from plain import Plain, loader, make_graph

from lightning_graphtrust import GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import HashCertificate, SmoothingCertificate
from lightning_graphtrust.certify.smoothing.sampling import NoiseSampler
from lightning_graphtrust.data import GraphDataModule


def certificates():
    return SmoothingCertificate((0.01, 0.4), samples=300, seed=0, baseline=False), HashCertificate(5, baseline=False)


def test_ranks_take_disjoint_chunks_and_get_the_votes_of_one_process(monkeypatch):
    module, data, drawn, draw = NodeClassifier(8, 3), make_graph(), [], NoiseSampler.draw
    expected = [each.certify(module, data) for each in certificates()]
    monkeypatch.setattr(NoiseSampler, "draw", lambda self, coins, n: drawn.append(n) or draw(self, coins, n))

    def refusal(module, data):
        with pytest.raises(GraphTrustError) as caught:
            make_trainer(certificates()[0], **DDP).test(module, loader(data), verbose=False)
        return str(caught.value)

    def work():
        rank, callbacks = torch.distributed.get_rank(), certificates()
        trainer = make_trainer(*callbacks, **DDP)
        trainer.test(module, loader(data), verbose=False)
        samples = sum(count for count in drawn if count > 1)
        served = trainer.predict(module, GraphDataModule(data))[0].shares[data.test_mask]
        restless = Plain()
        restless.second.register_forward_hook(lambda *call: call[-1] + torch.rand(3))
        refusals = [refusal(module, make_graph(seed=rank)), refusal(restless.requires_grad_(False).apply(zero), data)]
        return [each.result for each in callbacks], samples, served, refusals

    def zero(layer):
        for parameter in layer.parameters():
            parameter.zero_()

    outcomes = on_two_ranks(work)
    assert sorted(samples for _, samples, *_ in outcomes) == [164, 236]  # Of 300 and 100, in chunks of 64.
    for results, _, served, refusals in outcomes:
        assert results == expected and torch.equal(served, expected[0].votes.shares)
        assert all(torch.equal(a.votes.shares, b.votes.shares) for a, b in zip(results, expected, strict=True))
        assert "different weights or graphs" in refusals[0] and "random numbers" in refusals[1]


def test_a_spawned_test_leaves_its_result_in_the_main_process():
    module, data, callbacks = NodeClassifier(8, 3), make_graph(), certificates()
    make_trainer(*callbacks, strategy="ddp_fork", devices=2).test(module, loader(data), verbose=False)
    for spawned, alone in zip(callbacks, certificates(), strict=True):
        assert torch.equal(spawned.result.votes.shares, alone.certify(module, data).votes.shares)
        assert not spawned.result.stale
    next(module.parameters()).data += 1
    assert all(each.result.stale for each in callbacks)
