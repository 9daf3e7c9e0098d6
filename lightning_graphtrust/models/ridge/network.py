"""The ridge model: serving it, and choosing among its presets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from scipy.linalg import helmert
from torch import Tensor
from typing_extensions import override

from lightning_graphtrust.core.calibration import best_scale
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.container import Column
from lightning_graphtrust.core.graph.features import compact
from lightning_graphtrust.core.graph.identities import identities, keys, positions
from lightning_graphtrust.core.hashing import hash_ids
from lightning_graphtrust.errors import require
from lightning_graphtrust.models.architectures import ClosedForm
from lightning_graphtrust.models.ridge.solvers import solve_narrow, solve_wide
from lightning_graphtrust.unlearning.determinism import reproducibly
from lightning_graphtrust.unlearning.shards import by_id

# The factors of a node's own features, those within one hop and two, its own links, and those within one hop.
_BLOCKS = {
    "neighbours": (0.5, 1.0, 2.0, 1.0, 0.0),
    "own": (2.0, 1.0, 1.0, 1.0, 0.0),
    "alone": (1.2, 0.0, 0.0, 0.0, 0.0),
    "links": (0.0, 0.0, 0.0, 1.0, 2.0),
}
_NARROW = ("narrow", "columns")
PRESETS = (*_BLOCKS, *_NARROW)
_NARROW_COLUMNS, _UNITS, _ROWS = 128, 1024, 8192
_FEWEST_TO_CHOOSE_ON = 10

Solution = dict[str, Tensor]


class RidgeNetwork(ClosedForm):
    """Regresses the labels on propagated features. Its weights follow from the data alone, with no seed.

    The presets ``neighbours`` and ``own`` are linear in a node's features, in their means over one and two hops, and
    in which nodes it is linked to. The first gives way to ``alone`` if there are no edges, and to ``links`` if there
    are no features. ``narrow``, for up to 128 columns, standardises the features, those means and the degree, and adds
    1,024 fixed random ReLU units. ``columns`` does so with the features only, for edges that mislead. Validation nodes
    choose the preset, and the factor that turns scores into probabilities. With fewer than ten of them, a hashed fifth
    of the training nodes does.

    Args:
        in_channels: The number of features.
        num_classes: The number of classes.
        class_weights: Each class's weight in the loss.

    >>> x, edge_index = torch.eye(2).repeat(4, 1), torch.tensor([[0], [2]])
    >>> net = RidgeNetwork(2, 2)
    >>> net.solve(Graph(edge_index, {"x": x, "y": x.argmax(1), "train_mask": torch.arange(8) < 6}), None)
    >>> net(x, edge_index).argmax(1)[6:]
    tensor([0, 1])
    """

    def __init__(self, in_channels: int, num_classes: int, class_weights: Sequence[float] | None = None) -> None:
        super().__init__()
        self.in_channels, self.num_classes, self.class_weights = in_channels, num_classes, class_weights
        self._take({})

    @property
    def preset(self) -> str | None:
        """The one that was chosen, or None before the fit."""
        number = int(self.get_buffer("preset_number"))
        return PRESETS[number] if number >= 0 else None

    def forward(
        self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None, node_id: Column | None = None
    ) -> Tensor:
        """``[nodes, classes]`` logits. Without ids, the nodes of the fit are recognised by their features."""
        nodes, edges = ({} if v is None else {k: v} for k, v in (("node_id", node_id), ("edge_weight", edge_weight)))
        return self.graph_logits(Graph(edge_index, {"x": x} | nodes, edges))

    def graph_logits(self, graph: Graph) -> Tensor:
        return _scores(dict(self.named_buffers()), graph) * self.get_buffer("scale")

    def check(self, graph: Graph) -> None:
        """Refuse a graph that it cannot learn from."""
        require(
            graph.level == "node" and not graph.is_hetero,
            "arch=ridge classifies the nodes of a graph with one type of node. Use another model for this data.",
        )
        require(
            graph.x.shape[1:] == (self.in_channels,),
            f"The model takes {self.in_channels} features per node, but `x` has shape {list(graph.x.shape)}.",
        )
        require(
            self._labelled(graph, "train_mask").any() and graph.labels.max() < self.num_classes,
            f"train_mask must hold labelled nodes, and no label may be beyond the model's {self.num_classes} classes.",
        )
        require(
            (_edge_weight(graph) >= 0).all(), "arch=ridge averages over neighbours, so no edge weight may be negative."
        )

    @override
    def solve(self, training: Graph, validation: Graph | None) -> None:
        """Without a ``validation`` graph, the ``val_mask`` of the training graph counts, if it has one."""
        self.check(training)
        with reproducibly(threads=1), torch.no_grad():
            graph = _canonical(training)
            judge = graph if validation is None or validation is training else _canonical(validation)
            known = self._labelled(graph, "train_mask")
            judged, held_out = self._labelled(judge, "val_mask"), torch.zeros_like(known)
            if judged.sum() < _FEWEST_TO_CHOOSE_ON:
                judge, judged = graph, known & torch.from_numpy(hash_ids(graph.ids, 0, "ridge") % 5 == 0)
                held_out = judged = judged & (judged.sum() < known.sum())
            presets = _suitable_presets(graph)
            solutions = self._solutions(graph, known & ~held_out, presets)
            trials = {
                name: best_scale(_scores(s, judge, judged), judge.labels[judged]) for name, s in solutions.items()
            }
            best = min(presets, key=lambda name: trials[name][1])
            solution = (self._solutions(graph, known, [best]) if held_out.any() else solutions)[best]
        self._take(
            solution | {"scale": torch.tensor(trials[best][0]), "preset_number": torch.tensor(PRESETS.index(best))}
        )

    def _labelled(self, graph: Graph, mask: str) -> Tensor:
        return graph.labelled(mask, self.num_classes) if mask in graph.nodes else torch.zeros(graph.num_nodes).bool()

    def _solutions(self, graph: Graph, known: Tensor, presets: Sequence[str]) -> dict[str, Solution]:
        # A softmax ignores what all classes share, so one regression fewer than there are classes will do.
        contrasts = torch.from_numpy(helmert(self.num_classes)).float()
        labels = graph.labels.masked_fill(~known, 0)
        targets, counts = (
            contrasts.T[labels],
            known * torch.tensor(self.class_weights or [1.0] * self.num_classes)[labels],
        )
        solutions = _wide(graph, [name for name in presets if name in _BLOCKS], targets, counts.float())
        solutions |= {name: _narrow(graph, name, targets, counts.float()) for name in presets if name in _NARROW}
        for solution in solutions.values():
            solution |= {
                name: solution[name] @ contrasts for name in ("weight", "link_weight", "bias") if name in solution
            }
        return solutions

    def _take(self, solution: Solution) -> None:
        """Buffers that the preset does not use are empty."""
        unfitted = {
            "preset_number": torch.tensor(-1),
            "scale": torch.tensor(1.0),
            "weight": torch.zeros(self.in_channels, 3, self.num_classes),
            "bias": torch.zeros(self.num_classes),
            "link_identities": torch.zeros(0, 1, dtype=torch.long),
            "link_weight": torch.zeros(0, 2, self.num_classes),
            **{name: torch.zeros(0) for name in ("centre", "spread", "projection")},
        }
        for name, value in (unfitted | solution).items():
            self.register_buffer(
                name, value.to(self.unused.device, self.unused.dtype if value.is_floating_point() else None)
            )

    @override
    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        """The shapes depend on the preset and on the number of nodes."""
        stored = {name: state_dict.get(prefix + name) for name, _ in self.named_buffers()}
        self._take({name: torch.empty_like(value) for name, value in stored.items() if value is not None})
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def _suitable_presets(graph: Graph) -> list[str]:
    is_narrow = graph.x.size(1) <= _NARROW_COLUMNS
    if not graph.num_edges:
        return ["alone", "own", *["columns"] * is_narrow]
    if graph.x.size(1) == 1 and len(graph.x.to_dense().unique()) == 1:
        return ["links", "own", "narrow"]
    return ["neighbours", "own", *_NARROW * is_narrow]


def _canonical(graph: Graph) -> Graph:
    """So that no bit depends on the order of the rows or edges, or on whether the features came as a sparse matrix."""
    graph = graph.to("cpu")
    names = ("y", "node_id", "snapshot", "train_mask", "val_mask")
    nodes = {name: graph.nodes[name] for name in names if name in graph.nodes} | {"x": compact(graph.x.float())}
    weight = _edge_weight(graph).float()
    graph = Graph(graph.edge_index, nodes, {"edge_weight": weight}).keep_edges(weight.argsort(stable=True))
    return (graph.subgraph(by_id(graph, torch.arange(graph.num_nodes))) if "node_id" in nodes else graph).sort_edges()


def _wide(graph: Graph, presets: list[str], targets: Tensor, counts: Tensor) -> dict[str, Solution]:
    if not presets:
        return {}
    known = identities(graph)
    _, first, columns = map(torch.from_numpy, np.unique(keys(graph, known)[0], return_index=True, return_inverse=True))
    if not graph.num_edges:  # A node's link to itself would only memorise its label.
        first, columns = first[:0], torch.full_like(columns, -1)
    outputs = targets.size(1)
    blocks = torch.tensor([_BLOCKS[name] for name in presets]).T.repeat_interleave(outputs, dim=1)
    found = solve_wide(
        graph.x, graph.edge_index, _edge_weight(graph), columns, blocks, targets.repeat(1, len(presets)), counts
    )
    return {
        name: {"weight": weight, "link_weight": link_weight, "bias": bias, "link_identities": known[first]}
        for name, weight, link_weight, bias in zip(presets, *(each.split(outputs, -1) for each in found), strict=True)
    }


def _narrow(graph: Graph, preset: str, targets: Tensor, counts: Tensor) -> Solution:
    rows = counts.nonzero().view(-1)
    table, root = _table(graph, torch.float32, preset == "narrow")[rows], counts[rows, None].sqrt()
    spread, centre = torch.std_mean(table, dim=0, correction=0)
    projection = np.random.RandomState(0).standard_normal((table.size(1) + 1, _UNITS))  # Its stream never changes.
    solution = {
        "centre": centre,
        "spread": torch.where(spread > 1e-6 * centre.abs(), spread, 1) * table.size(1) ** 0.5,
        "projection": torch.from_numpy(projection).float(),
    }
    chunks = zip(_expanded(solution, table), (targets[rows] * root).split(_ROWS), root.split(_ROWS), strict=True)
    weight = solve_narrow((features * scale, wanted) for features, wanted, scale in chunks)
    return solution | {"weight": weight}


def _scores(solution: Solution, graph: Graph, rows: Tensor | slice = slice(None)) -> Tensor:
    weight = solution["weight"]
    with torch.autocast(weight.device.type, enabled=False):
        if "projection" in solution and solution["projection"].dim() == 2:
            table = _table(graph, weight.dtype, solution["centre"].size(0) > graph.x.size(1))[rows]
            return torch.cat([features @ weight for features in _expanded(solution, table)])
        x, edge_weight = graph.x.to(weight.dtype), _edge_weight(graph).to(weight.dtype)
        lengths = (x * x).sum(1).to_dense().sqrt() if x.is_sparse else x.norm(dim=1)
        own, near, far = (x @ weight.flatten(1) / lengths.clamp(min=1e-12)[:, None]).chunk(3, dim=1)
        own_links, near_links = _of_links(solution, graph, edge_weight).chunk(2, dim=1)
        size = 1 + _incoming(graph, edge_weight, None)
        for nearer in (near + near_links, own + own_links):
            far = (far + _incoming(graph, edge_weight, far)) / size + nearer
        return (far + solution["bias"])[rows]


def _of_links(solution: Solution, graph: Graph, edge_weight: Tensor) -> Tensor:
    """Known nodes that the served graph cannot tell apart share the mean of their weights."""
    own, known = keys(graph, solution["link_identities"])
    weight, ordered = solution["link_weight"].flatten(1), known.sort().values
    first = positions(known, ordered).to(weight.device)
    table = weight.new_zeros(weight.size(0) + 1, weight.size(1))
    table = table.index_add(0, first, weight) / table.index_add(0, first, torch.ones_like(weight)).clamp(min=1)
    values = table[positions(own, ordered).to(weight.device)]
    return (values + _incoming(graph, edge_weight, values)) / (1 + _incoming(graph, edge_weight**2, None)).sqrt()


def _table(graph: Graph, dtype: torch.dtype, with_neighbours: bool) -> Tensor:
    """The features; then their means over the neighbours and over those means, and the degree."""
    columns, edge_weight = [graph.x.to_dense().to(dtype)], _edge_weight(graph).to(dtype)
    if not with_neighbours:
        return columns[0]
    degree = _incoming(graph, edge_weight, None)
    for _ in range(2):
        columns.append(_incoming(graph, edge_weight, columns[-1]) / degree.clamp(min=1e-12))
    return torch.cat([*columns, degree.log1p()], dim=1)


def _expanded(solution: Solution, table: Tensor) -> Iterator[Tensor]:
    """In chunks of rows, since the random units of a large graph would fill the memory."""
    for chunk in _chunks(table, _ROWS):
        linear = torch.cat([(chunk - solution["centre"]) / solution["spread"], torch.ones_like(chunk[:, :1])], dim=1)
        yield torch.cat([linear, (linear @ solution["projection"]).relu() / _UNITS**0.5], dim=1)


def _incoming(graph: Graph, edge_weight: Tensor, values: Tensor | None) -> Tensor:
    """Each node's weighted sum over its neighbours' values, or over ones. Few edges are in memory at a time."""
    values = edge_weight.new_ones(graph.x.size(0), 1) if values is None else values
    sums, step = torch.zeros_like(values), max(1, 2**22 // values.size(1))
    for ends, weight in zip(_chunks(graph.edge_index.T, step), _chunks(edge_weight, step), strict=True):
        sums.index_add_(0, ends[:, 1], values[ends[:, 0]] * weight[:, None])
    return sums


def _chunks(rows: Tensor, size: int) -> Sequence[Tensor]:
    """A trace would fix their number."""
    return [rows] if torch.jit.is_tracing() or torch.compiler.is_compiling() else rows.split(size)


def _edge_weight(graph: Graph) -> Tensor:
    weight = graph.edges.get("edge_weight")
    return weight.view(-1) if isinstance(weight, Tensor) else torch.ones_like(graph.edge_index[0]).float()
