"""The PageRank margins against enumeration and the reference outputs."""

import numpy as np
import pytest
import torch
from pagerank_oracle import adjacency, admissible, arrays, margins_on, pagerank, worst_margins
from scipy.sparse.csgraph import connected_components
from torch.nn import functional

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.certify import pagerank_margins
from lightning_graphtrust.certify.pagerank.local import LocalSolver
from lightning_graphtrust.certify.pagerank.relaxation import flow_bounds
from lightning_graphtrust.certify.pagerank.robust import class_margins, hinge
from lightning_graphtrust.certify.pagerank.threat import Threat, spanning_edges
from lightning_graphtrust.certify.pagerank.walk import propagate
from lightning_graphtrust.core.hashing import hash_ids
from lightning_graphtrust.core.ranks import Ranks

THREATS = {"rem": "remove", "add_rem": "add_remove"}


def index(matrix):
    return torch.from_numpy(np.argwhere(matrix).T.copy())


def problem(seed, threat, n=6):
    """Odd seeds are directed and fix little, so they have self-loops, isolated nodes and rows that can be emptied."""
    rng = np.random.default_rng(seed)
    clean = rng.random((n, n)) < 0.35
    if seed % 2 == 0:
        clean = np.triu(clean | (rng.random((n, n)) < 0.4), 1)
        clean |= clean.T
    fixed = clean & (rng.random((n, n)) < (0.1 if seed % 2 else 0.4))
    fragile = {
        "remove": clean & ~fixed,
        "add_remove": (clean | ~np.eye(n, dtype=bool)) & ~fixed,
        "own": (rng.random((n, n)) < 0.4) & ~fixed,
    }[threat]
    budget = rng.permutation([0, 0, 1, 1, 2, 3] if threat == "add_remove" else [0, 1, 1, 2, 2, 4])
    logits, damping = torch.from_numpy(rng.normal(size=(n, 3))), [0.85, 0.5, 0.95][seed % 3]
    arguments = {"damping": damping, "local_budget": torch.from_numpy(budget), "fixed_edge_index": index(fixed)}
    arguments |= {"fragile_edge_index": index(fragile)} if threat == "own" else {"threat": threat}
    return clean, admissible(clean, fragile, budget), logits, arguments


def threat_of(clean, arguments):
    given = {name: value for name, value in arguments.items() if name != "damping"}
    return Threat.build(index(clean), len(clean), **given)


@pytest.mark.parametrize("threat", ["remove", "add_remove", "own"])
def test_local_margins_equal_the_enumerated_minimum_and_the_flips_attain_it(threat):
    for seed in range(12):
        clean, graphs, logits, arguments = problem(seed, threat)
        damping = arguments["damping"]
        margins, exact = (
            pagerank_margins(index(clean), logits, **arguments),
            worst_margins(clean, graphs, logits, damping),
        )
        assert margins.dtype == torch.float64
        assert (margins.numpy() <= exact).all() and margins.numpy() == pytest.approx(exact, abs=1e-9)

        solver, reward = LocalSolver(threat_of(clean, arguments), damping), logits[:, 0].numpy()
        worst = solver.maximise(reward)
        attacked = adjacency(np.divmod(np.setxor1d(solver.threat.edges, worst.flips), len(clean)), len(clean))
        assert (graphs == attacked).all((1, 2)).any()
        assert pagerank(attacked, damping) @ reward == pytest.approx((pagerank(graphs, damping) @ reward).max(0))


@pytest.mark.parametrize("threat", ["remove", "add_remove", "own"])
def test_global_margins_lie_between_the_local_ones_and_the_enumerated_minimum(threat):
    gain = 0
    for seed in range(8):
        clean, graphs, logits, arguments = problem(seed, threat)
        local, flips = pagerank_margins(index(clean), logits, **arguments).numpy(), (graphs ^ clean).sum((1, 2))
        for budget in (0, 1, 2):
            margins = pagerank_margins(index(clean), logits, **arguments, global_budget=budget).numpy()
            exact = worst_margins(clean, graphs[flips <= budget], logits, arguments["damping"])
            assert (local <= margins).all() and (margins <= exact + 1e-12).all()
            if budget == 0 and seed % 2 == 0 and threat_of(clean, arguments).smallest_degree.all():
                assert margins == pytest.approx(exact, abs=1e-7)
            gain += (margins - local).sum() * (budget > 0)
    assert gain > 1


def test_flow_bounds_hold_on_every_admissible_graph():
    """The reference takes them from one graph, with another node's degree."""
    for seed in range(8):
        clean, graphs, _, arguments = problem(seed, "add_remove")
        solver = LocalSolver(threat_of(clean, arguments), arguments["damping"])
        flows = pagerank(graphs, arguments["damping"]) / graphs.sum(2).clip(min=1)[:, None]
        bounds = flow_bounds(solver, np.arange(6), Ranks())
        assert (flows.max(0)[:, solver.threat.budget > 0] <= bounds).all()


def test_every_node_converges_when_the_first_is_in_a_component_of_its_own():
    """The reference stops once the first node's objective settles, which it then does at once."""
    for seed in range(0, 12, 2):
        clean, graphs, logits, arguments = problem(seed, "remove")
        arguments["fixed_edge_index"] += 2
        arguments["local_budget"] = functional.pad(arguments["local_budget"], (2, 0))
        edge_index = torch.cat([torch.tensor([[0, 1], [1, 0]]), index(clean) + 2], 1)
        margins = pagerank_margins(edge_index, torch.cat([logits[:2], logits]), **arguments)
        assert margins[2:].numpy() == pytest.approx(
            worst_margins(clean, graphs, logits, arguments["damping"]), abs=1e-9
        )


def test_the_bound_holds_when_the_iteration_stops_early():
    loose = 0
    for seed in range(6):
        clean, graphs, logits, arguments = problem(seed, "add_remove")
        reward, damping = logits[:, 0].numpy(), arguments["damping"]
        bound = LocalSolver(threat_of(clean, arguments), damping, tolerance=0.9).maximise(reward).bound
        slack = bound - (pagerank(graphs, damping) @ reward).max(0)
        assert (slack >= 0).all()
        loose = max(loose, slack.max())
    assert loose > 1e-3


@pytest.mark.parametrize("global_budget", [None, 1])
def test_without_a_helpful_flip_the_margins_are_the_clean_ones(global_budget):
    """The reference crashes."""
    clean, _, logits, arguments = problem(0, "add_remove")
    arguments["global_budget"] = global_budget
    margins = pagerank_margins(index(clean), logits, **arguments | {"local_budget": 0})
    assert margins.numpy() == pytest.approx(worst_margins(clean, clean[None], logits), abs=1e-9)
    alike = torch.tensor([[2.0, 0.5]]).expand(6, 2)
    assert pagerank_margins(index(clean), alike, **arguments).numpy() == pytest.approx(1.5)
    assert (pagerank_margins(index(clean), torch.zeros(6, 2), **arguments) <= 0).all()


def test_repeated_edges_count_once_and_nodes_selects_rows():
    clean, _, logits, arguments = problem(2, "remove")
    once = pagerank_margins(index(clean), logits, **arguments)
    twice = pagerank_margins(torch.cat([index(clean)[:, :3], index(clean)], 1), logits, **arguments, nodes=[4, 1])
    assert torch.equal(twice, once[[4, 1]])


def test_propagation_and_its_gradients_match_dense_inversion():
    clean, _, logits, _ = problem(1, "remove")
    clean[2] = False
    assert propagate(logits, index(clean), 0.85).numpy() == pytest.approx(pagerank(clean) @ logits.numpy(), abs=1e-11)
    weight = torch.rand(clean.sum(), dtype=torch.float64).add(0.2).requires_grad_()
    assert torch.autograd.gradcheck(
        lambda h, w: propagate(h, index(clean), 0.5, w), (logits.requires_grad_(), weight), fast_mode=True
    )


def test_training_margins_are_the_enumerated_ones_and_have_their_gradient():
    clean, graphs, logits, arguments = problem(0, "add_remove")
    solver, nodes, labels = LocalSolver(threat_of(clean, arguments), 0.85), torch.arange(6), torch.arange(6) % 3
    exact = np.nan_to_num(margins_on(graphs, logits, labels.numpy()).min(0), posinf=0)
    assert class_margins(logits, solver, nodes, labels, Ranks()).numpy() == pytest.approx(exact, abs=1e-9)
    assert torch.autograd.gradcheck(
        lambda h: class_margins(h, solver, nodes, labels, Ranks()), logits.requires_grad_(), eps=1e-5, fast_mode=True
    )


def test_the_fixed_edges_span_each_component_whatever_the_order_of_the_rows():
    rng = np.random.default_rng(0)
    directed = (rng.random((40, 40)) < 0.025) & ~np.eye(40, dtype=bool)
    clean, marks, order = directed | directed.T, hash_ids(map(str, range(40)), 0, "test"), rng.permutation(40)
    tree = adjacency(spanning_edges(index(clean), marks), 40)
    components = connected_components(clean)[0]
    assert (tree == tree.T).all() and (tree <= clean).all()
    assert connected_components(tree)[0] == components > 1 and tree.sum() == 2 * (40 - components)
    assert (adjacency(spanning_edges(index(clean[order][:, order]), marks[order]), 40) == tree[order][:, order]).all()
    kept = adjacency(spanning_edges(index(directed), marks), 40)
    assert (kept <= directed).all() and (kept.any(1) == directed.any(1)).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"damping": 1.0}, "damping"),
        ({"threat": "add"}, "threat must be one of"),
        ({"local_budget": -1}, "local_budget"),
        ({"local_budget": torch.ones(5, dtype=torch.long)}, "each of the 6 nodes"),
        ({"local_budget": 1.5}, "whole number"),
        ({"global_budget": -1}, "global_budget"),
        ({"fixed_edge_index": torch.tensor([[0], [0]])}, "must be an edge"),
        ({"fixed_edge_index": torch.tensor([[0], [6]])}, "outside 0 to 5"),
        ({"fragile_edge_index": torch.ones(6, 6).nonzero().T}, "both fixed and fragile"),
        ({"fragile_edge_index": torch.ones(3, 2)}, r"shape \[2, edges\]"),
        ({"logits": torch.full((6, 2), torch.nan)}, "NaN"),
        ({"logits": torch.ones(6, 1)}, "two classes"),
        ({"nodes": [9]}, "row numbers"),
    ],
)
def test_bad_arguments_are_named(change, message):
    clean, _, logits, arguments = problem(0, "remove")
    with pytest.raises(GraphTrustError, match=message):
        pagerank_margins(index(clean), **{"logits": logits} | arguments | change)


def test_a_global_program_that_is_too_large_is_refused():
    with pytest.raises(GraphTrustError, match="too large"):
        pagerank_margins(
            torch.tensor([[0], [1]]), torch.randn(1000, 2), damping=0.85, local_budget=1, fixed_edge_index=None,
            threat="add_remove", global_budget=1,
        )  # fmt: skip


def stored_arguments(stored):
    names = ("local_budget", "fixed_edge_index")
    return {"damping": stored["alpha"], "threat": THREATS[stored["threat_model"]]} | {
        name: stored[name] for name in names
    }


def stored_solver(stored):
    arguments = stored_arguments(stored)
    damping = arguments.pop("damping")
    return LocalSolver(Threat.build(stored["edge_index"], len(stored["logits"]), **arguments), damping)


@pytest.mark.parametrize("name", ["remove", "addremove"])
def test_golden_local_margins(golden, name):
    stored = arrays(golden, f"pagerank_{name}")
    scores = propagate(stored["logits"], stored["edge_index"].long(), stored["alpha"])
    assert (scores - stored["clean_scores"]).abs().max() < 1e-5 and torch.equal(scores.argmax(1), stored["predicted"])
    margins = pagerank_margins(stored["edge_index"], stored["logits"], **stored_arguments(stored))[stored["nodes"]]
    assert (margins - stored["exact_worst_margin"]).abs().max() < 1e-7
    assert (margins - stored["ref_worst_margin"]).abs().max() < 1e-5


def test_golden_robust_losses_and_gradients(golden):
    stored = arrays(golden, "pagerank_addremove")
    logits, nodes = stored["logits"].requires_grad_(), stored["loss_nodes"]
    labels = stored["labels"][nodes]
    margins = class_margins(logits, stored_solver(stored), nodes, labels, Ranks())
    assert (margins - stored["class_margins"]).abs().max() < 1e-5
    plain = functional.cross_entropy(propagate(logits, stored["edge_index"].long(), stored["alpha"])[nodes], labels)
    losses = {
        "rce": functional.cross_entropy(-margins, labels),
        "cem": plain + hinge(margins, labels, stored["cem_margin"]),
    }
    # Nodes with equal logits and neighbours are equally good targets. The loss has a kink there, and which of them
    # gets the gradient is arbitrary, so only their sum is defined.
    rows = torch.cat([stored["logits"].detach(), torch.from_numpy(adjacency(stored["edge_index"], len(logits)))], 1)
    twins = rows.unique(dim=0, return_inverse=True)[1]
    assert len(twins.unique()) > 0.95 * len(twins)
    for name, loss in losses.items():
        assert loss.item() == pytest.approx(stored[f"{name}_loss"], abs=1e-5)
        error = torch.autograd.grad(loss, logits, retain_graph=True)[0] - stored[f"{name}_grad"]
        assert torch.zeros_like(error).index_add_(0, twins, error).abs().max() < 1e-5


@pytest.mark.parametrize("name", ["remove", "addremove"])
def test_golden_global_margins(golden, name):
    stored = arrays(golden, f"pagerank_global_{name}")
    bounds = flow_bounds(stored_solver(stored), np.arange(len(stored["logits"])), Ranks())
    assert bounds == pytest.approx(stored["u_bar"].numpy()[:, stored_solver(stored).threat.budget > 0], abs=1e-8)
    for budget, relaxed, exact in zip(
        *(stored[key] for key in ("global_budgets", "lp_margin", "exact_worst_margin")), strict=True
    ):
        for fragile in (None, stored["fragile"].T):
            arguments = stored_arguments(stored) | {"global_budget": int(budget), "fragile_edge_index": fragile}
            margins = pagerank_margins(stored["edge_index"], stored["logits"], **arguments)
            assert (margins - relaxed).abs().max() < 1e-6 and (margins <= exact + 1e-12).all()
