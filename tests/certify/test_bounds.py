"""The smoothing certificate's mathematics, against reference outputs and linear programs."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from noise_oracle import distribution, transitions
from scipy import optimize, stats

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.certify import smoothing_grid
from lightning_graphtrust.certify.smoothing.bounds import (
    VoteBounds,
    lower_confidence_bound,
    reachable_radius,
    samples_needed,
)
from lightning_graphtrust.certify.smoothing.regions import CHANGES, Channel, Regions

DELETIONS = {"p_plus": 0, "p_minus": 0.4, "alpha": 0.01, "max_additions": 0}


def regions(channel, *counts):
    return Regions({"x": channel}, {f"x_{change}": int(n) for change, n in zip(CHANGES, counts, strict=False)})


@pytest.mark.parametrize("name", ["attr", "edge"])
def test_reference_outputs(golden, name):
    file = dict(np.load(golden / f"cert_smoothing_{name}.npz", allow_pickle=False))
    settings = {key: float(file[key]) for key in ("p_plus", "p_minus", "alpha")}
    for multi_class, expected in ((False, file["certified_binary"]), (True, file["certified_multi"])):
        limits = {"max_additions": expected.shape[1] - 1, "max_deletions": expected.shape[2] - 1}
        grid = smoothing_grid(file["votes"], file["pre_votes"], **settings, **limits, multi_class=multi_class)
        assert np.array_equal(grid.numpy(), expected)

    binary, multi = (VoteBounds.of(file["votes"], file["top_class"], settings["alpha"], m) for m in (False, True))
    np.testing.assert_allclose(binary.lower, file["p_lower"], atol=1e-10, rtol=0)
    np.testing.assert_allclose(multi, [file["p_lower_multi"], file["p_upper_multi"]], atol=1e-10, rtol=0)
    for a, d in np.ndindex(file["rho_head"].shape[1:]):
        cell = regions(Channel(settings["p_plus"], settings["p_minus"]), a, d)
        found = cell.least(binary.lower[:60]), cell.least(multi.lower[:60]), cell.most(multi.rival[:60])
        expected = [file[key][:, a, d] for key in ("rho_head", "rho_lower_multi_head", "rho_upper_multi_head")]
        np.testing.assert_allclose(found, expected, atol=1e-8, rtol=0)


def test_reference_outputs_for_joint_noise(golden):
    file = dict(np.load(golden / "cert_smoothing_joint.npz", allow_pickle=False))
    channels = {
        name: Channel(float(file[f"p_plus_{name}"]), float(file[f"p_minus_{name}"])) for name in ("adj", "attr")
    }
    kinds = [f"{name}_{change}" for name in channels for change in CHANGES[:2]]
    for cell in np.ndindex(file["rho"].shape[1:]):
        rho = Regions(channels, dict(zip(kinds, cell, strict=True))).least(file["p_lower"])
        np.testing.assert_allclose(rho, file["rho"][(slice(None), *cell)], atol=1e-8, rtol=0)


def test_reference_outputs_for_categories(golden):
    file = dict(np.load(golden / "cert_smoothing_discrete.npz", allow_pickle=False))
    channel = Channel(float(file["p_plus"]), float(file["p_minus"]), int(file["K"]))
    rho = np.transpose([regions(channel, *radii).least(file["p_lower"]) for radii in file["radii"]])
    np.testing.assert_allclose(rho, file["rho"], atol=1e-8, rtol=0)


def extremes(clean, attacked, p):
    """The least and the most that any classifier can have after the attack, given p before it."""
    problem = {"A_eq": clean[None], "b_eq": [p], "bounds": (0, 1)}
    return optimize.linprog(attacked, **problem).fun, -optimize.linprog(-attacked, **problem).fun


PLUS, MINUS = st.sampled_from([0.0, 0.02, 0.3, 0.8, 1.0]), st.sampled_from([0.0, 0.4, 0.7, 1.0])


@given(PLUS, MINUS, st.integers(2, 4), st.tuples(*[st.integers(0, 2)] * 2, st.integers(0, 1)), st.floats(0.05, 0.999))
def test_the_bounds_are_those_of_the_worst_classifier(p_plus, p_minus, categories, counts, p):
    counts = (*counts[:2], counts[2] * (categories > 2))
    matrices = [transitions(p_plus, p_minus, categories)] * sum(counts)
    clean, attacked = (distribution(np.repeat(values, counts), matrices) for values in ([0, 1, 1], [1, 0, 2]))
    cell = regions(Channel(p_plus, p_minus, categories), *counts)
    assert (cell.least(np.array(p)), cell.most(np.array(p))) == pytest.approx(extremes(clean, attacked, p), abs=1e-6)


@given(st.tuples(*[st.integers(0, 2)] * 4), st.floats(0.5, 0.999))
def test_joint_regions_are_sorted_again(counts, p):
    channels = {"edge": Channel(0.1, 0.7), "feature": Channel(0.05, 0.5)}
    matrices = [
        transitions(*each) for each in np.repeat([[0.1, 0.7], [0.05, 0.5]], [sum(counts[:2]), sum(counts[2:])], 0)
    ]
    bits = np.repeat([0, 1, 0, 1], counts)
    kinds = [f"{name}_{change}" for name in channels for change in CHANGES[:2]]
    least = Regions(channels, dict(zip(kinds, counts, strict=True))).least(np.array(p))
    assert least == pytest.approx(
        extremes(distribution(bits, matrices), distribution(1 - bits, matrices), p)[0], abs=1e-6
    )


def test_the_upper_bound_counts_samples_that_the_clean_input_cannot_give():
    # An added edge survives the noise with probability 0.6, and a rival can take all those samples.
    assert regions(Channel(0, 0.4), 1, 0).most(np.array(0.25)) == pytest.approx(0.6 + 0.4 * 0.25)


def test_every_rival_is_bounded_not_only_the_runner_up_of_the_pre_sample():
    votes = [[7000, 0, 3000]]
    grids = [
        smoothing_grid(votes, pre_votes, **DELETIONS | {"p_minus": 0.8}, max_deletions=8, multi_class=True)
        for pre_votes in ([[70, 30, 0]], [[70, 0, 30]])
    ]
    assert [int(grid.sum()) for grid in grids] == [3, 3]  # A rival with no votes would allow radius 4.


def test_the_multi_class_certificate_needs_no_absolute_majority():
    votes = [[4500, 1500, 2000, 2000]]
    assert not smoothing_grid(votes, votes, **DELETIONS, max_deletions=0).any()
    assert smoothing_grid(votes, votes, **DELETIONS, max_deletions=0, multi_class=True).all()


@pytest.mark.parametrize("p", [0.3, 0.5, 0.9, 0.999])
def test_the_confidence_bound_fails_at_most_alpha_of_the_time(p):
    counts = np.arange(201)
    assert stats.binom.pmf(counts, 200, p)[lower_confidence_bound(counts, 200, 0.05) > p].sum() <= 0.05


def test_the_multi_class_bounds_fail_at_most_alpha_of_the_time():
    truth, trials = [0.4, 0.3, 0.3], 40
    votes = np.array([(a, b, trials - a - b) for a in range(trials + 1) for b in range(trials + 1 - a)])
    lower, rival = VoteBounds.of(votes, np.zeros(len(votes), dtype=int), 0.1, multi_class=True)
    assert 0 < stats.multinomial.pmf(votes, trials, truth)[(lower > 0.4) | (rival < 0.3)].sum() <= 0.1


@pytest.mark.parametrize("multi_class", [False, True])
def test_abstentions_and_ties_are_uncertified_even_at_radius_zero(multi_class):
    votes = torch.tensor([[520, 480], [0, 1000], [1000, 0], [0, 0]])
    pre_votes = torch.tensor([[60, 40], [100, 0], [100, 0], [1, 0]])
    grid = smoothing_grid(votes, pre_votes, **DELETIONS, max_deletions=6, multi_class=multi_class)
    assert grid.flatten(1).sum(1).tolist() == [0, 0, 6 - multi_class, 0]
    # One deletion turns exactly 0.75 into exactly one half.
    tie = VoteBounds(np.array([0.75]), np.array([0.25]) if multi_class else None)
    assert tie.grid({"x": Channel(0, 0.5)}, {"x_deletions": 1}).tolist() == [[True, False]]


@pytest.mark.parametrize(("samples", "expected"), [(10**3, [3, 9, 0, 5]), (10**6, [8, 23, 0, 12])])
def test_the_sample_size_caps_the_radius(samples, expected):
    channels = {"feature": Channel(0.01, 0.6), "edge": Channel(0, 0.4)}
    kinds = [f"{name}_{change}" for name in channels for change in CHANGES[:2]]
    assert [reachable_radius(channels, kind, samples, 0.01) for kind in kinds] == expected


def test_the_samples_needed_are_just_enough():
    channels = {"edge": Channel(0, 0.4)}
    needed = samples_needed(channels, {"edge_deletions": 6}, 0.01)
    for samples in (needed - 1, needed):
        grid = smoothing_grid([[samples, 0]], [[1, 0]], **DELETIONS, max_deletions=6)
        assert grid[0, 0, 6] == (samples == needed)
    assert samples_needed(channels, {"edge_additions": 1}, 0.01) is None


def test_shares_are_not_taken_for_counts():
    with pytest.raises(GraphTrustError, match="counts"):
        smoothing_grid([[0.9, 0.1]], [[1, 0]], **DELETIONS, max_deletions=1)
