"""No admissible change flips a certified vote: every noisy input and every attack is enumerated."""

from itertools import combinations, permutations

import numpy as np
import pytest
import torch
from noise_oracle import all_inputs, changes, transitions
from torch_geometric.data import Batch, Data
from torch_geometric.utils import to_dense_adj

from lightning_graphtrust import GraphClassifier, NodeClassifier
from lightning_graphtrust.callbacks import SmoothingCertificate

CASES = {  # The nodes, the features per node that have noise, and the settings.
    "deletions": (5, 0, {"edge_noise": (0, 0.6)}),
    "additions": (5, 0, {"edge_noise": (0.15, 0.6)}),
    "directed": (3, 0, {"edge_noise": (0.2, 0.5), "undirected": False}),
    "features": (5, 2, {"edge_noise": (0, 0), "feature_noise": (0.2, 0.55)}),
    "joint": (4, 1, {"edge_noise": (0.2, 0.6), "feature_noise": (0.3, 0.5)}),
    "categories": (3, 2, {"edge_noise": (0, 0), "feature_noise": (0.45, 0.55), "categories": 3}),
    "multi_class": (5, 0, {"edge_noise": (0.15, 0.6), "multi_class": True}),
    "graphs": (5, 0, {"edge_noise": (0.15, 0.6)}),
}


class World:
    """All graphs on a few nodes that differ in the positions that have noise: first the edges, then the features."""

    def __init__(self, n, width, edge_noise, feature_noise=(0, 0), undirected=True, categories=2, **_):
        self.n, self.width, self.undirected = n, width, undirected
        self.pairs = torch.tensor(list((combinations if undirected else permutations)(range(n), 2))).T
        self.split = self.pairs.size(1) * any(edge_noise)
        matrices = [transitions(*edge_noise)] * self.split + [transitions(*feature_noise, categories)] * (n * width)
        self.inputs, self.noise = all_inputs(matrices)
        self.clean = np.resize([1, 0, 1, 1, 0, categories - 1], len(matrices))
        self.place = np.flatnonzero((self.inputs == self.clean).all(1))[0]
        self.features = torch.randn(n, 2)

    def graph(self, values):
        values = torch.tensor(values)
        edges = self.pairs[:, values[: self.split].bool()] if self.split else self.pairs[:, ::2]
        x = values[self.split :].view(self.n, -1).float() if self.width else self.features
        return Data(x=x, edge_index=torch.cat([edges, edges.flip(0)], 1) if self.undirected else edges)

    def costs(self):
        parts = {"edge": slice(self.split), "feature": slice(self.split, None)}
        return {
            f"{name}_{change}": count
            for name, part in parts.items()
            for change, count in changes(self.clean[part], self.inputs[:, part]).items()
        }


def smoothed(world, logits):
    """[input, row, class]: the exact probability of each vote."""
    return np.tensordot(world.noise, np.eye(logits.shape[-1])[logits.argmax(-1)], 1)


def confidence_of_an_attackable_row(world, logits):
    shares = smoothed(world, logits)
    attackable = (shares.argmax(-1) != shares[world.place].argmax(-1)).any(0)
    return (shares[world.place].max(-1) * attackable).max()


@pytest.mark.parametrize("case", CASES)
def test_no_admissible_change_flips_a_certified_vote(case):
    torch.manual_seed(1)
    n, width, settings = CASES[case]
    world, classes = World(n, width, **settings), 3 if case == "multi_class" else 2
    every = Batch.from_data_list([world.graph(values) for values in world.inputs])
    if case == "graphs":
        module = GraphClassifier(2, classes, "gin", 8, num_layers=2).eval()
        logits = module(every.x, every.edge_index, every.batch)
    else:
        module = NodeClassifier(width or 2, classes, "gcn", 8).eval()
        logits = module(every.x, every.edge_index)
    logits = logits.detach().numpy().reshape(len(world.inputs), -1, classes)

    # Move the decision boundary to where a confident row can be attacked, or there would be nothing to refute.
    centre, spread = -np.median(logits, (0, 1)), logits.std((0, 1))
    shifts = centre + spread * np.random.default_rng(0).normal(size=(60, classes))
    shift = max(shifts, key=lambda shift: confidence_of_an_attackable_row(world, logits + shift)).astype("float32")
    [last for name, last in module.named_parameters() if name.endswith("bias")][-1].data += torch.from_numpy(shift)
    shares = smoothed(world, logits + shift)

    data = world.graph(world.clean)
    data.y = torch.zeros(logits.shape[1], dtype=torch.long)
    if case != "graphs":
        data.test_mask = data.y == 0
    result = SmoothingCertificate(**settings, seed=0, samples=6000, alpha=0.001, baseline=False).certify(module, data)
    np.testing.assert_allclose(result.votes.shares, shares[world.place], atol=0.03)

    costs = world.costs()
    limits = {kind: int(costs[kind].max()) for kind in result.votes.radius}
    grid, label = result.grid(**limits).numpy(), result.votes.label.numpy()
    certified = grid[(..., *(costs[kind] for kind in limits))].T  # [attack, row]
    flipped = shares.argmax(-1) != label
    assert not (certified & flipped).any()
    assert (flipped.any(0) & (certified.sum(0) > 1)).any()  # A row with a radius can be flipped beyond it.
    for axis, kind in enumerate(limits):
        alone = grid[(..., *(slice(None) if other == axis else 0 for other in range(len(limits))))]
        assert np.array_equal(alone.sum(1) - 1, result.votes.radius[kind].clamp(max=limits[kind]))


@pytest.mark.parametrize("attacked", [[0, 1, 6], [0, 6, 7]])
def test_the_joint_certificate_is_exact_for_the_worst_classifier(attacked):
    """Each node votes 0 where the clean input is likelier than the attacked one by a margin of its own."""
    settings = {"edge_noise": (0.1, 0.7), "feature_noise": (0.2, 0.65)}
    world, places = World(4, 1, **settings), 2 ** torch.arange(9, -1, -1)
    target = world.place ^ int(places[attacked].sum())
    ratios = (world.noise[world.place] / world.noise[target]).round(9)
    table = torch.from_numpy(ratios[:, None] < np.unique(ratios)[[1, 2, 3, 5]]).long()

    def logits(_, data):
        edges = to_dense_adj(data.edge_index, torch.arange(data.num_nodes) // 4)[(..., *world.pairs)]
        return torch.eye(2)[table[torch.cat([edges, data.x.view(-1, 4)], 1).long() @ places].view(-1)]

    data = world.graph(world.clean).update({"y": torch.zeros(4).long(), "test_mask": torch.ones(4).bool()})
    result = SmoothingCertificate(**settings, seed=0, baseline=False, logits_fn=logits).certify(
        torch.nn.Identity(), data
    )
    budget = {kind: int(cost[target]) for kind, cost in world.costs().items() if cost[target]}
    after = world.noise[target] @ (1 - table.numpy())
    certified = (result.withstands(**budget) & (result.votes.label == 0)).numpy()
    assert (after[certified] > 0.5).all() and certified[after > 0.6].all() and certified.any() and after.min() < 0.5
