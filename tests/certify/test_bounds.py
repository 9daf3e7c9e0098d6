"""The certificate's mathematics, against reference outputs and exhaustive enumeration."""

from itertools import combinations, product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from torch_geometric.data import Data
from torch_geometric.nn import GCN

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.callbacks import SmoothingCertificate
from lightning_graphtrust.certify import smoothing_grid
from lightning_graphtrust.certify.bounds import lower_confidence_bound, reachable_radii, worst_case_probability


@pytest.mark.parametrize("name", ["attr", "edge"])
def test_reference_outputs(golden, name):
    file = np.load(golden / f"cert_smoothing_{name}.npz", allow_pickle=False)
    p_plus, p_minus, expected = float(file["p_plus"]), float(file["p_minus"]), file["certified_binary"]
    grid = smoothing_grid(
        file["votes"],
        file["pre_votes"],
        p_plus=p_plus,
        p_minus=p_minus,
        alpha=float(file["alpha"]),
        max_additions=expected.shape[1] - 1,
        max_deletions=expected.shape[2] - 1,
    )
    assert np.array_equal(grid.numpy(), expected)
    for a, d in np.ndindex(file["rho_head"].shape[1:]):
        rho = worst_case_probability(file["p_lower"][:60], p_plus, p_minus, a, d)
        np.testing.assert_allclose(rho, file["rho_head"][:, a, d], atol=1e-8)


def distribution(bits, p_plus, p_minus):
    """The probability of every noisy bit string, in the order of itertools.product."""
    outcomes = np.array(list(product([0, 1], repeat=len(bits))))
    flip = np.where(bits, p_minus, p_plus)
    return np.where(outcomes != bits, flip, 1 - flip).prod(1)


@given(
    st.sampled_from([0.0, 0.02, 0.3, 0.8, 1.0]),
    st.sampled_from([0.0, 0.4, 0.7, 1.0]),
    st.integers(0, 3),
    st.integers(1, 3),
    st.floats(0.05, 0.999),
)
def test_the_bound_is_that_of_the_worst_classifier(p_plus, p_minus, additions, deletions, p):
    bits = np.array([0] * additions + [1] * deletions)
    clean, attacked = distribution(bits, p_plus, p_minus), distribution(1 - bits, p_plus, p_minus)
    worst = optimize.linprog(attacked, A_eq=clean[None], b_eq=[p], bounds=(0, 1)).fun
    assert worst_case_probability(np.array([p]), p_plus, p_minus, additions, deletions)[0] == pytest.approx(
        worst, abs=1e-6
    )


@pytest.mark.parametrize(("target", "flips"), [("edge", (0.0, 0.6)), ("edge", (0.15, 0.6)), ("feature", (0.2, 0.55))])
@pytest.mark.parametrize("seed", [1, 2])
def test_no_admissible_change_flips_a_certified_vote(target, flips, seed):
    """Ten bits: all pairs of five nodes, or two features each. Every noisy graph and every attack is enumerated."""
    torch.manual_seed(seed)
    pairs, bits = torch.tensor(list(combinations(range(5), 2))).T, np.array([1, 0, 1, 1, 0, 1, 0, 1, 0, 1])
    features, net = torch.randn(5, 2), GCN(2, 8, 2, 2).eval()

    def graph(values):
        chosen = pairs[:, torch.tensor(values if target == "edge" else bits).bool()]
        x = features if target == "edge" else torch.tensor(values).view(5, 2).float()
        return Data(x=x, edge_index=torch.cat([chosen, chosen.flip(0)], 1))

    outcomes = np.array(list(product([0, 1], repeat=10)))
    noise_matrix = np.array([distribution(attacked, *flips) for attacked in outcomes])
    clean = np.flatnonzero((outcomes == bits).all(1))[0]

    def gaps():
        logits = torch.stack([net(g.x, g.edge_index) for g in map(graph, outcomes)]).detach().numpy()
        return logits[..., 1] - logits[..., 0]

    def confidence_of_an_attackable_node(shifted):
        margin = noise_matrix @ (shifted > 0) - 0.5
        return (np.abs(margin[clean]) * (margin * margin[clean] < 0).any(0)).max()

    # Move the decision boundary to where a confident node can be attacked, or there would be nothing to refute.
    before = gaps()
    shifts = np.quantile(before, np.linspace(0.05, 0.95, 30)) + 1e-4
    net.convs[-1].bias.data[1] -= max(shifts, key=lambda shift: confidence_of_an_attackable_node(before - shift))
    assert confidence_of_an_attackable_node(gaps()) > 0.2
    smoothed = noise_matrix @ (gaps() > 0)

    noise = {"edge_noise": (0, 0), f"{target}_noise": flips}
    votes = SmoothingCertificate(**noise, samples=3000, alpha=0.001).predict(net, graph(bits))
    np.testing.assert_allclose(votes.shares[:, 1], smoothed[clean], atol=0.04)
    added, deleted = (outcomes > bits).sum(1), (outcomes < bits).sum(1)
    for node in np.flatnonzero(votes.label >= 0):
        allowed = (deleted == 0) & (added <= int(votes.radius[f"{target}_additions"][node]))
        allowed |= (added == 0) & (deleted <= int(votes.radius[f"{target}_deletions"][node]))
        share = smoothed[allowed, node] if votes.label[node] else 1 - smoothed[allowed, node]
        assert share.min() > 0.5
    assert votes.radius[f"{target}_deletions"].max() >= 1


@pytest.mark.parametrize("p", [0.3, 0.5, 0.9, 0.999])
def test_the_confidence_bound_fails_at_most_alpha_of_the_time(p):
    counts = np.arange(201)
    assert stats.binom.pmf(counts, 200, p)[lower_confidence_bound(counts, 200, 0.05) > p].sum() <= 0.05


def test_abstention_is_uncertified_even_at_radius_zero():
    votes = torch.tensor([[520, 480], [0, 1000], [1000, 0], [0, 0]])
    pre_votes = torch.tensor([[60, 40], [100, 0], [100, 0], [1, 0]])
    grid = smoothing_grid(votes, pre_votes, p_plus=0, p_minus=0.4, alpha=0.01, max_additions=1, max_deletions=6)
    assert grid.flatten(1).sum(1).tolist() == [0, 0, 6, 0]


@pytest.mark.parametrize(("samples", "joint", "deletion"), [(10**3, (3, 9), (0, 5)), (10**6, (8, 23), (0, 12))])
def test_the_sample_size_caps_the_radius(samples, joint, deletion):
    assert reachable_radii(samples, 0.01, 0.01, 0.6) == joint
    assert reachable_radii(samples, 0.01, 0, 0.4) == deletion


def test_shares_are_not_taken_for_counts():
    with pytest.raises(GraphTrustError, match="counts"):
        smoothing_grid([[0.9, 0.1]], [[1, 0]], p_plus=0, p_minus=0.4, alpha=0.01, max_additions=0, max_deletions=1)
