"""Running a module's own step on a batch of ours, to see what it feeds to its loss."""

import inspect
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch_geometric.data import Data, HeteroData

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.container import MASKS
from lightning_graphtrust.core.modules import patched

Compares = Literal["classes", "logits", "probabilities", "values", "nothing", "decision"]
_LOSSES: dict[Callable[..., Tensor], Compares] = {
    functional.cross_entropy: "classes",
    functional.nll_loss: "classes",
    functional.binary_cross_entropy_with_logits: "logits",
    functional.binary_cross_entropy: "probabilities",
    functional.mse_loss: "values",
    functional.l1_loss: "values",
    functional.smooth_l1_loss: "values",
    functional.huber_loss: "values",
    # A loss that is written by hand starts with one of these.
    torch.sigmoid: "nothing",
    Tensor.sigmoid: "nothing",
    functional.logsigmoid: "nothing",
    **dict.fromkeys((torch.argmax, Tensor.argmax, torch.max, Tensor.max), "decision"),
}
_NEED_A_TRAINER = ("log", "log_dict", "optimizers", "lr_schedulers", "manual_backward", "clip_gradients")
_LOOKS_ONLY = ("__get__", "__len__", "size", "dim", "numel", "new_zeros", "new_ones", "new_tensor")


class LossCall(NamedTuple):
    """One call of one of torch's loss functions, or of a sigmoid or an argmax, whose target is empty."""

    compares: Compares
    number: int  # Among the step's calls that compare the same.
    scores: Tensor
    target: Tensor
    touched: Counter[Any]  # The operations so far on the batch's features and edges.


def has_step(module: nn.Module, step: str) -> bool:
    """Whether the module has this step, and not just Lightning's empty one."""
    origin = getattr(getattr(module, step, None), "__module__", None)
    return origin is not None and origin.partition(".")[0] not in ("lightning", "pytorch_lightning")


def scores_of_step(module: nn.Module, step: str, batch: Any, compares: Compares, number: int) -> Tensor | None:
    """What the step feeds to one of its loss calls. The step ends there, so it logs and stores nothing."""
    try:
        run_step(module, step, batch, _Stopper(compares, number))
    except _Reached as reached:
        return reached.args[0]
    return None


def tensors_in(value: Any) -> list[Tensor]:
    """Through lists, dictionaries and PyG graphs."""
    items = value.stores if isinstance(value, Data | HeteroData) else value
    items = list(items.values()) if isinstance(items, Mapping) else items
    if isinstance(items, list | tuple):
        return [tensor for item in items for tensor in tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []


def in_every_split(graph: Graph, *, add: bool = False) -> Graph:
    """With every node that can have a prediction in each split that the graph has or, with ``add``, in all three."""
    masks = dict.fromkeys(MASKS, graph.predicted) if add else {}
    for name in MASKS:
        if isinstance(mask := graph.nodes.get(name), Tensor):
            masks[name] = graph.predicted.view(-1, *[1] * (mask.dim() - 1)).expand_as(mask).to(mask.dtype, copy=True)
    return graph.with_nodes(**masks)


def run_step(module: nn.Module, step: str, batch: Any, watcher: TorchFunctionMode) -> Any:
    """Uncompiled, and with what needs a Trainer switched off."""
    function = getattr(module, step)
    parameters = inspect.signature(function).parameters.values()
    takes_index = len(parameters) > 1 or any(each.kind is each.VAR_POSITIONAL for each in parameters)
    with patched(module, **dict.fromkeys(_NEED_A_TRAINER, Inert())), torch.compiler.set_stance("force_eager"), watcher:
        return function(batch, 0) if takes_index else function(batch)


class Inert:
    """Takes any call, of itself or of a method, and does nothing."""

    def __call__(self, *args: Any, **kwargs: Any) -> "Inert":
        return self

    __enter__ = __exit__ = __call__

    def __bool__(self) -> bool:
        return False

    def __getattr__(self, name: str) -> "Inert":
        return self


class _Reached(BaseException):
    """Ends a step. No ``except Exception`` of the module's catches it."""


class _Stopper(TorchFunctionMode):
    def __init__(self, compares: Compares, number: int) -> None:
        super().__init__()
        self._compares, self._left = compares, number

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _LOSSES.get(func) == self._compares and _counts(func, args, kwargs):
            if not self._left:
                raise _Reached(args[0] if args else kwargs["input"])
            self._left -= 1
        return func(*args, **kwargs or {})


class Watcher(TorchFunctionMode):
    """Notes the loss calls, and the operations on the named ``inputs``."""

    def __init__(self, inputs: Mapping[Any, Tensor]) -> None:
        super().__init__()
        self._names = {id(tensor): name for name, tensor in inputs.items()}
        self.calls: list[LossCall] = []
        self.inputs: list[Tensor] = []
        self.touched: Counter[Any] = Counter()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (compares := _LOSSES.get(func)) and _counts(func, args, kwargs):
            named = dict(zip(("input", "target"), args, strict=False)) | (kwargs or {})
            target = torch.zeros(0) if compares in ("nothing", "decision") else named["target"]
            number = sum(call.compares == compares for call in self.calls)
            self.calls.append(LossCall(compares, number, named["input"], target, self.touched.copy()))
        output = func(*args, **kwargs or {})
        name = getattr(func, "__name__", "")
        if name not in _LOOKS_ONLY and (name.endswith("_") or not (args and output is args[0])):  # As `.float()` may.
            tensors = tensors_in([args, kwargs])
            self.touched.update((func, self._names[id(each)]) for each in tensors if id(each) in self._names)
            self.inputs += [each for each in tensors[:1] if each.is_floating_point() and each.layout == torch.strided]
        return output


def _counts(func: Any, args: Any, kwargs: Any) -> bool:
    """A decision is taken along the rows of a real matrix. PyG takes other maxima, more or fewer in each graph."""
    if _LOSSES[func] != "decision":
        return True
    along = args[1] if len(args) > 1 else (kwargs or {}).get("dim", (kwargs or {}).get("axis"))
    return isinstance(along, int) and along in (1, -1) and args[0].dim() == 2 and args[0].is_floating_point()
