"""The edge votes' sensitivity and noise, against enumeration and a plain loop."""

from itertools import combinations

import pytest
import torch

from lightning_graphtrust.privacy.edge_votes.combination import calibrated, combined
from lightning_graphtrust.privacy.edge_votes.votes import noisy_votes, pairs_of, summed_votes

PAIRS = torch.tensor(list(combinations(range(5), 2))).T


def beliefs_of(nodes, sharpness=3.0):
    return (sharpness * torch.randn(nodes, 3, dtype=torch.float64)).softmax(1)


@pytest.mark.parametrize(("sharpness", "known"), [(0.1, [-1] * 5), (3.0, [0, 2, -1, -1, -1]), (1e4, [1] + [-1] * 4)])
def test_one_edge_moves_the_votes_by_at_most_one_on_every_graph_of_five_nodes(sharpness, known):
    beliefs, known = beliefs_of(5, sharpness), torch.tensor(known)
    present = (torch.arange(1024)[:, None] >> torch.arange(10) & 1).bool()
    sums = torch.stack([summed_votes(beliefs, known, pairs_of(PAIRS[:, edges], 5)) for edges in present]).flatten(1)
    moves = torch.stack([(sums - sums[torch.arange(1024) ^ 1 << bit]).norm(dim=1) for bit in range(10)])
    assert 0.999 < moves.max() <= 1


def test_an_edge_counts_once_however_it_is_listed_and_a_hub_is_no_exception():
    beliefs, known = beliefs_of(200), torch.full((200,), -1)
    star = torch.stack([torch.zeros(199, dtype=torch.long), torch.arange(1, 200)])
    messy = torch.cat([star, star.flip(0), star[:, :1].repeat(1, 30), torch.arange(200).repeat(2, 1)], dim=1)
    without = summed_votes(beliefs, known, pairs_of(star[:, 1:], 200))
    assert (summed_votes(beliefs, known, pairs_of(messy, 200)) - without).norm() == pytest.approx(1, abs=1e-8)


def test_the_votes_are_those_of_a_plain_loop():
    beliefs, known = beliefs_of(5), torch.tensor([0, 2, -1, -1, -1])
    said = [beliefs[v] if known[v] < 0 else torch.eye(3)[known[v]].double() for v in range(5)]
    expected = torch.zeros(5, 4, dtype=torch.float64)

    def want(u, v):
        return 0 if known[u] >= 0 else (1.01 - beliefs[u] @ beliefs[u]) * (said[v] @ said[v])

    for u in range(2, 5):
        for v in set(range(5)) - {u}:
            news, weight = said[v] - (beliefs[u] + 1 / 3) / 2, want(u, v) / (want(u, v) ** 2 + want(v, u) ** 2) ** 0.5
            expected[u] += weight * torch.cat([0.91**0.5 * news / news.norm(), torch.tensor([0.3])])
    torch.testing.assert_close(summed_votes(beliefs, known, PAIRS), expected, atol=1e-6, rtol=0)


def test_isolated_nodes_get_the_whole_noise():
    votes = noisy_votes(beliefs_of(20_000), torch.full((20_000,), -1), PAIRS[:, :0], sigma=2.0)
    assert votes.std(0).tolist() == pytest.approx([2.0] * 4, rel=0.04)


def test_votes_are_used_only_as_far_as_the_validation_nodes_bear_them_out():
    y = torch.arange(900) % 3
    labels = torch.where(torch.arange(900) < 450, y, -1)
    beliefs = calibrated(20 * (torch.eye(3)[y] + torch.randn(900, 3)).double(), labels)

    def accuracy(votes):
        return (combined(beliefs, votes.double(), 1.0, labels).argmax(1) == y)[450:].float().mean().item()

    alone = (beliefs.argmax(1) == y)[450:].float().mean().item()
    assert beliefs.max(1).values.mean().item() == pytest.approx(alone, abs=0.08)
    assert accuracy(torch.randn(900, 4)) == pytest.approx(alone, abs=0.04)
    assert accuracy(3 * torch.eye(4)[y] + torch.randn(900, 4)) > alone + 0.2
