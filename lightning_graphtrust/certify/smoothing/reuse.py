"""Under edge noise the features never change, so the widest product, XW, need only be computed once."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn
from torch_geometric.nn import Linear


@contextmanager
def reusing_input_layers(module: nn.Module) -> Iterator[Callable[[Tensor], None]]:
    """Inside, stock linear layers remember their output for one tensor, which the yielded function names.

    Any other input takes the ordinary path, so the results are the same bits for any model with fixed weights.
    """
    constant: list[Tensor] = []
    outputs: dict[nn.Module, Tensor] = {}

    def declare(x: Tensor) -> None:
        constant[:] = [x]
        outputs.clear()

    def remembering(layer: nn.Module) -> Callable[..., Any]:
        compute = layer.forward

        def forward(*args: Any, **kwargs: Any) -> Any:
            if not (args and constant and args[0] is constant[0]):
                return compute(*args, **kwargs)
            if layer not in outputs:
                outputs[layer] = compute(*args, **kwargs)
            return outputs[layer].clone()  # The caller may change it in place.

        return forward

    with ExitStack() as undo:
        for layer in module.modules():
            # Subclasses and hooks may compute their weights from something else.
            if type(layer) in (nn.Linear, Linear) and "forward" not in vars(layer) and not layer._forward_pre_hooks:
                vars(layer)["forward"] = remembering(layer)
                undo.callback(vars(layer).pop, "forward")
        yield declare
