"""Per-subgraph gradients from one forward and one backward pass over a block-diagonal graph.

Linear layers and layer norms have their inputs and output gradients recorded. Every other parameter is broadcast in
the forward pass, so it is replaced by one copy per node (or per edge), whose gradients arrive separately. Both assume
that rows are nodes or graphs, in order. The probe compares the outcome with the loop before any module is trusted
with this. The parameters themselves are out of the pass, so their ordinary gradients are never computed.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import Batch
from torch_geometric.nn import GATv2Conv, LayerNorm, Linear, SuperGATConv

from lightning_graphtrust.privacy.dp_adam.clipping import Gradients, RowGradients, clipped_sum
from lightning_graphtrust.privacy.dp_adam.cut import Cut
from lightning_graphtrust.privacy.dp_adam.inputs import Input, SparseInput, exact_device, joined

# Parameters that act on edges: the hook that sees those edges, how to find their target nodes, and the names.
_PER_EDGE: dict[type, tuple[str, Callable[[Any], Tensor], tuple[str, ...]]] = {
    GATv2Conv: ("register_edge_update_forward_pre_hook", lambda inputs: inputs[0][1], ("att",)),
    SuperGATConv: ("register_message_forward_pre_hook", lambda inputs: inputs[0]["edge_index_i"], ("att_l", "att_r")),
}


class SinglePass:
    """A context manager around the forward and backward pass on ``batch``. Then :meth:`clipped_sum` has the result.

    Attributes:
        obstacle: Why the recording cannot be used, or None.
    """

    def __init__(self, module: nn.Module, parameters: Iterable[nn.Parameter], cut: Cut, batch: Batch) -> None:
        self.obstacle: str | None = None
        self._module = module
        self._parameters = set(parameters)
        self._cut = cut
        self._x: Any = batch.x if cut.recurring_x else None
        self._x_version = None if self._x is None else self._x._version
        self._recorded: dict[nn.Parameter, list[tuple[Tensor, Tensor, Input | None]]] = defaultdict(list)
        self._output_sums: list[Tensor] = []
        self._undo = ExitStack()

    def __enter__(self) -> "SinglePass":
        for layer_name, layer in self._module.named_modules():
            own = {name: p for name, p in layer._parameters.items() if p is not None and p in self._parameters}
            if not own:
                continue
            self._undo.callback(layer._parameters.update, own)
            if (isinstance(layer, nn.Linear | Linear) or _normalises_rows(layer)) and own.keys() <= {"weight", "bias"}:
                self._watch(layer_name, layer, own)
                continue
            for name, parameter in own.items():
                if parameter.dim() > 1 and len(parameter) > 1:
                    self.obstacle = f"`{layer_name}.{name}` is a matrix outside a linear layer"
                elif type(layer) in _PER_EDGE and self._cut.graph.is_hetero:
                    self.obstacle = f"`{layer_name}` attends along edges between types of nodes"
                elif type(layer) in _PER_EDGE and name in _PER_EDGE[type(layer)][2]:
                    self._copy_per_edge(layer, name, parameter)
                else:
                    self._copy(layer, name, parameter, self._cut.of_predicted)
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Give the module its own parameters back."""
        self._undo.close()

    def looks_ordinary(self) -> bool:
        """False after a non-finite value or without any gradient.

        A module may then have skipped or zeroed the whole batch's loss, and one node would have silenced all others.
        """
        gradients = {g for recorded in self._recorded.values() for _, g, _ in recorded if g.numel()}
        if not gradients:
            return False
        largest = torch.stack([end for g in gradients for end in g.aminmax()]).abs().max()
        return bool((largest > 0) & torch.stack([largest, *self._output_sums]).isfinite().all())

    def clipped_sum(self, clip_norm: float, scale: float) -> Gradients:
        """``scale`` turns the loss that was differentiated into a sum over subgraphs."""
        rows, device = {}, exact_device(self._cut.subgraph.device)
        moved = cache(lambda tensor: tensor.detach().to(device))  # What was shared stays shared.
        for parameter, uses in self._recorded.items():
            subgraph, g, a = uses[0]
            if len(uses) > 1:  # The layer ran several times.
                subgraphs, gs, inputs = zip(*uses, strict=True)
                subgraph, g = torch.cat(subgraphs), torch.cat(gs)
                a = None if a is None else joined(inputs)
            rows[parameter] = RowGradients(moved(subgraph), moved(g), moved(a) if isinstance(a, Tensor) else a)
        return clipped_sum(rows, self._cut.count, clip_norm, scale)

    def _watch(self, name: str, layer: Any, own: dict[str, nn.Parameter]) -> None:
        def after_forward(_: nn.Module, args: tuple[Any, ...], output: Tensor) -> Tensor:
            if not torch.is_grad_enabled():
                return output
            if not output.requires_grad:  # A first layer, whose weights were all that needed a gradient.
                output = _Tracked.apply(output, output.new_zeros((), requires_grad=True))
            subgraph = self._cut.owners(len(args[0])) if args and args[0].dim() > 1 else None
            if subgraph is None:
                self.obstacle = f"layer `{name}` does not get one row per node"
                return output
            self._output_sums.append(output.detach().sum())
            a = args[0].detach()
            if a.dim() > 2:
                subgraph, a = subgraph.repeat_interleave(a.shape[1:-1].numel()), a.to_dense().flatten(0, -2)
            is_x = args[0] is self._x and args[0]._version == self._x_version
            inputs = (is_x and self._cut.recurring_x) or (a if a.layout == torch.strided else SparseInput(a))

            def after_backward(g: Tensor) -> None:
                g = g.flatten(0, -2)
                for role, parameter in own.items():
                    if role == "bias":
                        self._recorded[parameter].append((subgraph, g, None))
                    elif _normalises_rows(layer):
                        normalised = functional.layer_norm(a, a.shape[1:], eps=layer.eps)
                        self._recorded[parameter].append((subgraph, g * normalised, None))
                    elif not isinstance(inputs, SparseInput) or len(inputs.entries.values()):
                        self._recorded[parameter].append((subgraph, g, inputs))

            output.register_hook(after_backward)
            return output

        layer._parameters.update({role: parameter.detach() for role, parameter in own.items()})
        self._undo.callback(layer.register_forward_hook(after_forward, prepend=True).remove)

    def _copy_per_edge(self, layer: nn.Module, name: str, parameter: nn.Parameter) -> None:
        register, targets, _ = _PER_EDGE[type(layer)]

        def before_edges(_: nn.Module, inputs: Any) -> None:
            self._copy(layer, name, parameter, self._cut.of_predicted[targets(inputs)])

        self._undo.callback(getattr(layer, register)(before_edges).remove)

    def _copy(self, layer: Any, name: str, parameter: nn.Parameter, subgraph: Tensor) -> None:
        row = parameter.detach() if parameter.dim() > 1 else parameter.detach().view(1, -1)
        copies = row.expand(len(subgraph), *row.shape[1:]).clone().requires_grad_()
        copies.register_hook(lambda g: self._recorded[parameter].append((subgraph, g.flatten(1), None)))
        layer._parameters[name] = copies


class _Tracked(torch.autograd.Function):
    """Makes a tensor part of the backward pass, without copying it."""

    @staticmethod
    def forward(context: Any, tensor: Tensor, _: Tensor) -> Tensor:
        context.mark_dirty(tensor)
        return tensor

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, None]:
        return None, None


def _normalises_rows(layer: nn.Module) -> bool:
    if isinstance(layer, nn.LayerNorm):
        return len(layer.normalized_shape) == 1
    return isinstance(layer, LayerNorm) and layer.mode == "node"
