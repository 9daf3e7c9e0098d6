"""Per-subgraph gradients from one forward and one backward pass over a block-diagonal graph.

Linear layers have their inputs and output gradients recorded. Every other parameter is broadcast in the forward
pass, so it is replaced by one copy per node (or per edge), whose gradients arrive separately. Both assume that rows
are nodes, in order. The probe compares the outcome with the loop before any module is trusted with this.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import GATv2Conv, Linear, SuperGATConv

from lightning_graphtrust.privacy.clipping import Gradients, Rows, clipped_sum
from lightning_graphtrust.privacy.splitting import Cut

# Parameters that act on edges: the hook that sees those edges, how to find their target nodes, and the names.
_PER_EDGE: dict[type, tuple[str, Callable[[Any], Tensor], tuple[str, ...]]] = {
    GATv2Conv: ("register_edge_update_forward_pre_hook", lambda inputs: inputs[0][1], ("att",)),
    SuperGATConv: ("register_message_forward_pre_hook", lambda inputs: inputs[0]["edge_index_i"], ("att_l", "att_r")),
}


class SinglePass:
    """A context manager around the forward and backward pass. Afterwards, :meth:`clipped_sum` has the result.

    Attributes:
        obstacle: Why the recording cannot be used, or None.
    """

    def __init__(self, module: nn.Module, parameters: Iterable[nn.Parameter], cut: Cut) -> None:
        self.obstacle: str | None = None
        self._module = module
        self._parameters = set(parameters)
        self._cut = cut
        self._recorded: dict[nn.Parameter, list[tuple[Tensor, Tensor, Tensor | None]]] = defaultdict(list)
        self._output_sums: list[Tensor] = []
        self._undo = ExitStack()

    def __enter__(self) -> "SinglePass":
        for layer_name, layer in self._module.named_modules():
            own = {name: p for name, p in layer._parameters.items() if p is not None and p in self._parameters}
            if isinstance(layer, nn.Linear | Linear) and own.keys() <= {"weight", "bias"}:
                self._watch_linear(layer_name, layer, own)
                continue
            self._undo.callback(layer._parameters.update, own)
            for name, parameter in own.items():
                if parameter.dim() > 1 and len(parameter) > 1:
                    self.obstacle = f"`{layer_name}.{name}` is a matrix outside a linear layer"
                elif type(layer) in _PER_EDGE and name in _PER_EDGE[type(layer)][2]:
                    self._copy_per_edge(layer, name, parameter)
                else:
                    self._copy(layer, name, parameter, self._cut.subgraph)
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
        uses = [use for recorded in self._recorded.values() for use in recorded]
        sums = [*self._output_sums, *(g.sum() for _, g, _ in uses)]
        return any(g.any() for _, g, _ in uses) and bool(torch.stack(sums).isfinite().all())

    def clipped_sum(self, clip_norm: float, scale: float) -> Gradients:
        """``scale`` turns the loss that was differentiated into a sum over subgraphs."""
        rows = {}
        for parameter, uses in self._recorded.items():
            subgraphs, gs, inputs = zip(*uses, strict=True)
            a = None if inputs[0] is None else _matrix(inputs)
            rows[parameter] = Rows(torch.cat(subgraphs), _matrix(gs) * scale, a)
        return clipped_sum(rows, self._cut.count, clip_norm)

    def _watch_linear(self, name: str, layer: nn.Module, own: dict[str, nn.Parameter]) -> None:
        def after_forward(_: nn.Module, args: tuple[Any, ...], output: Tensor) -> None:
            if not output.requires_grad:
                return
            if not args or args[0].dim() < 2 or len(args[0]) != len(self._cut.subgraph):
                self.obstacle = f"layer `{name}` does not get one row per node"
                return
            self._output_sums.append(output.detach().sum())
            a = args[0].detach().to_dense().flatten(0, -2)
            subgraph = self._cut.subgraph.repeat_interleave(args[0].shape[1:-1].numel())

            def after_backward(g: Tensor) -> None:
                for role, parameter in own.items():
                    self._recorded[parameter].append((subgraph, g.flatten(0, -2), a if role == "weight" else None))

            output.register_hook(after_backward)

        if own:
            self._undo.callback(layer.register_forward_hook(after_forward).remove)

    def _copy_per_edge(self, layer: nn.Module, name: str, parameter: nn.Parameter) -> None:
        register, targets, _ = _PER_EDGE[type(layer)]

        def before_edges(_: nn.Module, inputs: Any) -> None:
            self._copy(layer, name, parameter, self._cut.subgraph[targets(inputs)])

        self._undo.callback(getattr(layer, register)(before_edges).remove)

    def _copy(self, layer: Any, name: str, parameter: nn.Parameter, subgraph: Tensor) -> None:
        row = parameter.detach() if parameter.dim() > 1 else parameter.detach().view(1, -1)
        copies = row.expand(len(subgraph), *row.shape[1:]).clone().requires_grad_()
        copies.register_hook(lambda g: self._recorded[parameter].append((subgraph, g.flatten(1), None)))
        layer._parameters[name] = copies


def _matrix(parts: tuple[Any, ...]) -> Tensor:
    return (parts[0] if len(parts) == 1 else torch.cat(parts)).detach().double()
