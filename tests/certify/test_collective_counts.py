"""The collective count against every attack on small graphs, and against the reference outputs."""

from itertools import combinations, product

import networkx as nx
import numpy as np
import pytest
import torch
from pagerank_oracle import arrays

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.certify import collective_counts
from lightning_graphtrust.certify.collective.program import pareto_front
from lightning_graphtrust.certify.programs import Program

N = 7
KINDS = ["edge_deletions", "feature_deletions"]
BUDGETS = [[0, 0], [2, 0], [0, 3], [1, 1], [2, 2], [0, 1]]
PATH = torch.stack([torch.arange(19), torch.arange(1, 20)])


def problem(seed):
    rng, graph = np.random.default_rng(seed), nx.gnm_random_graph(N, 6, seed)
    targets = rng.permutation(N)[:6]
    cost = np.add.outer(np.arange(3), np.arange(3) * rng.uniform(0.5, 1.5))
    return graph, targets, cost <= rng.uniform(-0.4, 2.5, (6, 1, 1)), rng.integers(1, 4, N)


def fewest_survivors(graph, targets, grid, flippable, budget, edge_hops, local=None, attackers=None):
    distance = nx.floyd_warshall_numpy(graph)[targets]
    counts = np.array([each for each in product(range(budget[1] + 1), repeat=N) if sum(each) <= budget[1]])
    counts = counts[(counts <= flippable.clip(max=local or 9)).all(1)]
    padded, fewest = np.pad(grid, ((0, 0), (0, 4), (0, 4))), len(targets)
    for deleted in (each for size in range(budget[0] + 1) for each in combinations(graph.edges, size)):
        seen = sum((distance[:, list(edge)].min(1) <= edge_hops for edge in deleted), np.zeros(len(targets), int))
        if attackers is None:
            allowed = np.full(
                len(counts), np.bincount(np.array(deleted, int).ravel(), minlength=1).max() <= (local or 9)
            )
        else:
            payers = (np.bincount(np.array(ends, int), minlength=N) for ends in product(*deleted))
            ways = [((counts + paid) > 0).sum(1) <= attackers for paid in payers if paid.max() <= (local or 9)]
            allowed = np.any([np.zeros(len(counts), bool), *ways], 0)
        survivors = padded[np.arange(len(targets)), seen, counts[allowed] @ (distance <= 1).T].sum(1)
        fewest = survivors.min(initial=fewest)
    return fewest


@pytest.mark.parametrize(("local", "attackers"), [(None, None), (1, None), (None, 1), (1, 2)])
def test_the_integer_program_is_the_enumerated_minimum_and_the_linear_one_no_more(local, attackers):
    gain = 0
    for seed in range(4):
        graph, targets, grid, flippable = problem(seed)
        edges, edge_hops = torch.tensor(list(graph.edges)).T, seed % 2
        arguments = {
            "kinds": KINDS, "budgets": BUDGETS, "hops": 1, "edge_hops": edge_hops, "num_nodes": N, "targets": targets,
            "local_budget": local and dict.fromkeys(KINDS, local), "attackers": attackers,
            "flippable": {"feature_deletions": flippable},
        }  # fmt: skip
        linear, whole = (
            collective_counts(grid, torch.cat([edges, edges.flip(0)], 1), **arguments, exact=e) for e in (False, True)
        )
        truth = [
            fewest_survivors(graph, targets, grid, flippable, each, edge_hops, local, attackers) for each in BUDGETS
        ]
        assert whole.certified == truth
        assert all(a <= b <= c for a, b, c in zip(linear.naive, linear.certified, truth, strict=True))
        gain += sum(linear.certified) - sum(linear.naive)
    assert gain > 0


def on_path(radius=1, targets=None, **arguments):
    grid = torch.arange(4).expand(20 if targets is None else len(targets), 4) <= radius
    defaults = {"kinds": ["feature_deletions"], "budgets": [[2]], "hops": 1, "num_nodes": 20, "targets": targets}
    return collective_counts(**{"grid": grid, "edge_index": PATH} | defaults | arguments)


def test_only_targets_are_counted():
    """The reference counts every other node as certified."""
    assert on_path(targets=torch.tensor([0, 10]), budgets=[[0], [2], [4]]).certified == [2, 1, 0]


def test_the_attacker_limit_holds_without_local_budgets():
    """The reference ignores it."""
    assert on_path(budgets=[[20]]).certified == [0]
    for kind in ("feature_deletions", "edge_deletions"):
        assert on_path(budgets=[[20]], kinds=[kind], attackers=0).certified == [20]
    assert on_path(budgets=[[20]], attackers=1, exact=True).certified == [17]


def test_an_optimum_just_below_a_whole_number_is_not_rounded_down(monkeypatch):
    """The reference floors it, and certifies one node too many."""
    assert on_path().bound == pytest.approx([3])
    monkeypatch.setattr(Program, "bound", lambda self: 3 - 1e-9)
    assert on_path().certified == [17]


def test_an_integer_bound_within_the_solvers_tolerance_is_not_rounded_down(monkeypatch):
    monkeypatch.setattr(Program, "integer_bound", lambda *_: 3 - 1e-5)
    assert on_path(exact=True).certified == [17]


def test_fields_that_hold_nearly_everything_make_a_small_program(monkeypatch):
    sizes, load = [], Program._load
    monkeypatch.setattr(Program, "_load", lambda self, whole: sizes.append(self._matrix.nnz) or load(self, whole))
    assert on_path(hops=18, budgets=[[1], [2]]).certified == [20, 0] and sizes[0] < 100


def test_a_solver_that_gives_up_certifies_no_more_than_the_truth(monkeypatch):
    budgets = [[2], [6]]
    truth = on_path(budgets=budgets, exact=True).certified
    assert on_path(budgets=budgets, exact=True, time_limit=1e-9).certified == on_path(budgets=budgets).certified
    load = Program._load
    for iterations in (0, 3):

        def hurried(self, integer, iterations=iterations):
            solver = load(self, integer)
            solver.setOptionValue("presolve", "off")
            solver.setOptionValue("simplex_iteration_limit", iterations)
            return solver

        monkeypatch.setattr(Program, "_load", hurried)
        found = on_path(budgets=budgets).certified
        assert found != truth and all(a <= b for a, b in zip(found, truth, strict=True))


def test_abstentions_and_cells_beyond_a_gap_are_never_certified():
    assert on_path(radius=-1, budgets=[[0], [1]]).certified == [0, 0]
    gapped = torch.tensor([True, False, True, True]).expand(20, 4)
    assert on_path(grid=gapped) == on_path(radius=0)
    owners, points = pareto_front(np.array([[[True, True], [True, False]]]))
    assert owners.tolist() == [0, 0, 0] and points.tolist() == [[0, 2], [1, 1], [2, 0]]


def test_each_direction_of_a_directed_edge_is_a_change():
    both = {"edge_index": torch.cat([PATH, PATH.flip(0)], 1), "kinds": ["edge_deletions"], "hops": 0, "exact": True}
    assert on_path(**both).certified == [19] and on_path(**both, undirected=False).certified == [18]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kinds": ["edge_additions"]}, "any receptive field"),
        ({"kinds": ["edges"]}, "kinds must be one of"),
        ({"kinds": KINDS}, "an axis for each kind"),
        ({"budgets": [2]}, "budgets must be"),
        ({"budgets": [[-1]]}, "budgets must be"),
        ({"targets": torch.tensor([20])}, "below 20"),
        ({"hops": -1}, "hops"),
        ({"attackers": -1}, "attackers"),
        ({"local_budget": {"edge_deletions": 1}}, "key of local_budget"),
        ({"flippable": {"feature_deletions": [1, 2]}}, "each of the 20 nodes"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(GraphTrustError, match=message):
        on_path(**change)


@pytest.mark.parametrize("name", ["attr", "edge", "local"])
def test_golden_counts(golden, name):
    stored = arrays(golden, f"collective_{name}")
    kinds = {"adj_del": "edge_deletions", "attr_add": "feature_additions", "attr_del": "feature_deletions"}
    columns = {kinds[dim]: list(kinds).index(dim) for dim in stored["dims"]}
    local = {kind: stored["local_budget"][row] for kind, row in columns.items()} if "local_budget" in stored else None
    counts = collective_counts(
        stored["base_grid"],
        stored["edges"],
        kinds=list(columns),
        budgets=stored["budgets"][:, list(columns.values())].tolist(),
        hops=stored["field_hops"],
        num_nodes=2810,
        targets=stored["targets"],
        local_budget=local,
        attackers=None if stored["num_attackers"] < 0 else stored["num_attackers"],
    )
    assert counts.bound == pytest.approx(stored["lp_value"].tolist(), abs=1e-5)
    assert (counts.certified, counts.naive) == (stored["certified"].tolist(), stored["naive"].tolist())
