"""Trying a copy of a module on a made-up graph."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing
from torchmetrics import Metric

from lightning_graphtrust.core.graph import Graph, to_batch
from lightning_graphtrust.core.graph.container import GRAPH_NUMBER, OF_GRAPH, SPLITS
from lightning_graphtrust.core.graph.generate import lookalike
from lightning_graphtrust.core.modules import clone
from lightning_graphtrust.core.seeding import seeded
from lightning_graphtrust.core.task import Task, label_column, stored_labels
from lightning_graphtrust.core.trial.steps import (
    Inert,
    LossCall,
    Watcher,
    has_step,
    in_every_split,
    run_step,
    tensors_in,
)
from lightning_graphtrust.errors import GraphTrustError

_NO_INPUTS = ("y", "edge_label", "batch", "ptr", "node_id", "n_id", "input_id", GRAPH_NUMBER)
_ROWS = 16


class Run(NamedTuple):
    """A step's loss calls, the loss that it returned, the real inputs of its operations, and its batch's tensors."""

    calls: list[LossCall]
    loss: Tensor | None
    inputs: list[Tensor]
    given: list[Tensor]
    error: Exception | None


@dataclass
class Trial:
    """A copy of a module in evaluation mode, and a made-up graph to try it on. Its labels have two values.

    Args:
        original: The module, which is left as it is.
        like: A graph with the attributes that it reads.
        real: Use ``like`` itself, with made-up labels only.
        low: The label of the rows whose bit is 0.
    """

    original: nn.Module
    like: Graph
    real: bool = False
    low: float = 0

    @cached_property
    def graph(self) -> Graph:
        return self._with_bits

    @cached_property
    def bits(self) -> Tensor:
        """``[rows, columns]``: where the labels have the higher value, as the first row's has."""
        return label_rows(self._with_bits)

    def labelled(self, low: float, high: float) -> Graph:
        """The graph with these two labels."""
        graph, name = self._with_bits, label_column(self.like)
        y = torch.as_tensor((graph.nodes | graph.edges)[name])
        labels = {name: torch.where(y == 1, y.new_tensor(high), y.new_tensor(low))}
        return graph.with_nodes(**labels) if name in graph.nodes else replace(graph, edges=graph.edges | labels)

    def relabel(self, low: float, high: float) -> None:
        self.graph, self.low = self.labelled(low, high), low

    @cached_property
    def _with_bits(self) -> Graph:
        """Every row is in every split."""
        sizes = [3 + number % 3 for number in range(_ROWS)] if self.like.is_collection else [2 * _ROWS]
        bits = Task("node", "multilabel", 1)
        graph = self.like if self.real else lookalike(self.like, sizes, bits)
        if self.real and "y" in graph.nodes:
            labels = bits.made_up(graph.tensor("y"), graph.num_nodes, torch.Generator().manual_seed(0))
            graph = graph.with_nodes(y=labels)
        return in_every_split(graph).to(next(self.original.parameters(), graph.x).device)

    @cached_property
    def module(self) -> nn.Module:
        """With noise on its weights, since those that start at zero would make different passes look alike."""
        module = _copy_of(self.original).eval()
        for metric in (layer for layer in module.modules() if isinstance(layer, Metric)):
            metric.distributed_available_fn = bool  # It gives False, so the metric waits for no other process.
        with self.seeded(), torch.no_grad():
            if any(map(nn.parameter.is_lazy, module.parameters())):
                with suppress(Exception):
                    run_step(module, "training_step", to_batch(self.graph.copy()), Watcher({}))
            for parameter in module.parameters():
                if not nn.parameter.is_lazy(parameter) and parameter.is_floating_point():
                    parameter.add_(0.05 * torch.randn_like(parameter))
        return module.eval()

    def seeded(self, seed: int = 0) -> Any:
        return seeded(seed, self.graph.x.device)

    def run(self, step: str, graph: Graph | None = None, seed: int = 0) -> Run:
        """As far as the step gets without a Trainer."""
        module, output, batch = self.module, None, to_batch((graph or self.graph).copy())
        watcher = Watcher({name: value for store in batch.stores for name, value in _named_inputs(store)})
        given, error = tensors_in(batch), None
        try:
            with self.seeded(seed):
                output = run_step(module, step, batch, watcher) if has_step(module, step) else None
        except Exception as raised:
            error = raised
        if any(layer.training for layer in module.modules()):  # The step switches it on, so it scores otherwise.
            module.eval()
            watcher.calls.clear()
        output = output.get("loss") if isinstance(output, Mapping) else output
        loss = output if isinstance(output, Tensor) and output.numel() == 1 else None
        return Run(watcher.calls, loss, watcher.inputs, given, error)

    def touched_by(self, function: Callable[[Graph], Any]) -> Counter[Any]:
        """The operations of a function of the graph on its features and edges."""
        graph = self.graph.copy()
        watcher = Watcher(dict(_named_inputs(graph.nodes | graph.edges | {"edge_index": graph.edge_index})))
        with self.seeded(), suppress(Exception), torch.compiler.set_stance("force_eager"), watcher:
            function(graph)
        return watcher.touched

    def has_edges_of_its_own(self, function: Callable[[Graph], Any]) -> bool:
        """Whether, in a function of the graph, a PyG layer gets edges between nodes though the graph has none."""
        seen: list[Tensor] = []
        with ExitStack() as hooks, self.seeded(), suppress(Exception), torch.no_grad():
            for layer in (layer for layer in self.module.modules() if isinstance(layer, MessagePassing)):
                hooks.enter_context(
                    layer.register_forward_pre_hook(lambda _, *given: seen.extend(tensors_in(given)), with_kwargs=True)
                )
            function(self.graph.keep_edges(self.graph.edge_index.new_zeros(0)).copy())
        squares = [each for each in seen if each.layout != torch.strided and len(set(each.shape)) == 1]
        ends = [*seen, *(each.to_sparse_coo().coalesce().indices() for each in squares)]
        return any(each.dtype == torch.long and each.shape[:-1] == (2,) and (each[0] != each[1]).any() for each in ends)

    def parameters_behind(self, value: Tensor) -> set[int]:
        """The places, among the trained parameters, of those that the value depends on."""
        trained = [parameter for parameter in self.module.parameters() if parameter.requires_grad]
        if not (trained and value.requires_grad):
            return set()
        gradients = torch.autograd.grad(value.sum(), trained, allow_unused=True, retain_graph=True)
        return {place for place, gradient in enumerate(gradients) if gradient is not None}

    def has_layers_beside(self, value: Tensor) -> bool:
        """Whether it has weights that training does not reach through the value, as an averaged copy's are."""
        return len(self.parameters_behind(value)) < len(list(self.module.parameters()))


def label_rows(graph: Graph) -> Tensor:
    """``[rows, columns]``, for the rows that a step can score."""
    return (stored_labels(graph)[graph.predicted] if graph.is_hetero else stored_labels(graph)).float()


def _named_inputs(values: Mapping[str, Any]) -> Iterator[tuple[Any, Tensor]]:
    """What a model reads, without the labels and splits. A type's attributes are named with it."""
    owner = getattr(values, "_key", None)
    for name, value in values.items():
        if (
            isinstance(value, Tensor)
            and name not in _NO_INPUTS
            and not any(part in name for part in (*SPLITS, OF_GRAPH))
        ):
            yield (owner, name), value


def _copy_of(module: nn.Module) -> nn.Module:
    """Open files, writers and locks cannot be copied, so the copy gets stand-ins that do nothing."""
    try:
        return clone(module)
    except GraphTrustError:
        own = vars(nn.Module())
        held = (value for layer in module.modules() for name, value in vars(layer).items() if name not in own)
        return clone(module, {id(value): Inert() for value in held if not _can_be_copied(value, module)})


def _can_be_copied(value: Any, module: nn.Module) -> bool:
    try:
        copy.deepcopy(value, {id(module): module})
    except Exception:
        return isinstance(value, Tensor)  # One with an autograd history, which `clone` drops.
    return True
