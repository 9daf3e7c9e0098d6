"""Running a module's own step on a batch of ours, to see what it feeds to its loss."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import MessagePassing
from torchmetrics import Metric

from lightning_graphtrust.core.graph import Graph, to_batch
from lightning_graphtrust.core.graph.container import GRAPH_NUMBER, MASKS, OF_GRAPH, SPLITS
from lightning_graphtrust.core.graph.generate import lookalike
from lightning_graphtrust.core.modules import clone
from lightning_graphtrust.core.seeding import seeded
from lightning_graphtrust.core.task import Task, label_column, stored_labels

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
_NO_INPUTS = ("y", "edge_label", "batch", "ptr", "node_id", "n_id", "input_id", GRAPH_NUMBER)
_LOOKS_ONLY = ("__get__", "__len__", "size", "dim", "numel", "new_zeros", "new_ones", "new_tensor")
_ROWS = 16


class LossCall(NamedTuple):
    """One call of one of torch's loss functions, or of a sigmoid or an argmax, whose target is empty."""

    compares: Compares
    number: int  # Among the step's calls that compare the same.
    scores: Tensor
    target: Tensor
    touched: Counter[Any]  # The operations so far on the batch's features and edges.


class Run(NamedTuple):
    """A step's loss calls, the loss that it returned, the real inputs of its operations, and its batch's tensors."""

    calls: list[LossCall]
    loss: Tensor | None
    inputs: list[Tensor]
    given: list[Tensor]


def has_step(module: nn.Module, step: str) -> bool:
    """Whether the module has this step, and not just Lightning's empty one."""
    origin = getattr(getattr(module, step, None), "__module__", None)
    return origin is not None and origin.partition(".")[0] not in ("lightning", "pytorch_lightning")


def scores_of_step(module: nn.Module, step: str, batch: Any, compares: Compares, number: int) -> Tensor | None:
    """What the step feeds to one of its loss calls. The step ends there, so it logs and stores nothing."""
    try:
        _run(module, step, batch, _Stopper(compares, number))
    except _Reached as reached:
        return reached.args[0]
    return None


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
        module = clone(self.original).eval()
        for metric in (layer for layer in module.modules() if isinstance(layer, Metric)):
            metric.distributed_available_fn = bool  # It gives False, so the metric waits for no other process.
        with self.seeded(), torch.no_grad():
            if any(map(nn.parameter.is_lazy, module.parameters())):
                with suppress(Exception):
                    _run(module, "training_step", to_batch(self.graph.copy()), _Watcher({}))
            for parameter in module.parameters():
                if not nn.parameter.is_lazy(parameter) and parameter.is_floating_point():
                    parameter.add_(0.05 * torch.randn_like(parameter))
        return module.eval()

    def seeded(self, seed: int = 0) -> Any:
        return seeded(seed, self.graph.x.device)

    def run(self, step: str, graph: Graph | None = None, seed: int = 0) -> Run:
        """As far as the step gets without a Trainer."""
        module, output, batch = self.module, None, to_batch((graph or self.graph).copy())
        watcher = _Watcher({name: value for store in batch.stores for name, value in _named_inputs(store)})
        given = tensors_in(batch)
        if has_step(module, step):
            with self.seeded(seed), suppress(Exception):
                output = _run(module, step, batch, watcher)
        if any(layer.training for layer in module.modules()):  # The step switches it on, so it scores otherwise.
            module.eval()
            watcher.calls.clear()
        output = output.get("loss") if isinstance(output, Mapping) else output
        loss = output if isinstance(output, Tensor) and output.numel() == 1 else None
        return Run(watcher.calls, loss, watcher.inputs, given)

    def touched_by(self, function: Callable[[Graph], Any]) -> Counter[Any]:
        """The operations of a function of the graph on its features and edges."""
        graph = self.graph.copy()
        watcher = _Watcher(dict(_named_inputs(graph.nodes | graph.edges | {"edge_index": graph.edge_index})))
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


def tensors_in(value: Any) -> list[Tensor]:
    """Through lists, dictionaries and PyG graphs."""
    items = value.stores if isinstance(value, Data | HeteroData) else value
    items = list(items.values()) if isinstance(items, Mapping) else items
    if isinstance(items, list | tuple):
        return [tensor for item in items for tensor in tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []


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


def in_every_split(graph: Graph, *, add: bool = False) -> Graph:
    """With every node that can have a prediction in each split that the graph has or, with ``add``, in all three."""
    masks = dict.fromkeys(MASKS, graph.predicted) if add else {}
    for name in MASKS:
        if isinstance(mask := graph.nodes.get(name), Tensor):
            masks[name] = graph.predicted.view(-1, *[1] * (mask.dim() - 1)).expand_as(mask).to(mask.dtype, copy=True)
    return graph.with_nodes(**masks)


def _run(module: nn.Module, step: str, batch: Any, watcher: TorchFunctionMode) -> Any:
    function = getattr(module, step)
    parameters = inspect.signature(function).parameters.values()
    takes_index = len(parameters) > 1 or any(each.kind is each.VAR_POSITIONAL for each in parameters)
    with _without_trainer(module), torch.compiler.set_stance("force_eager"), watcher:
        return function(batch, 0) if takes_index else function(batch)


@contextmanager
def _without_trainer(module: nn.Module) -> Iterator[None]:
    saved = {name: vars(module)[name] for name in _NEED_A_TRAINER if name in vars(module)}
    vars(module).update(dict.fromkeys(_NEED_A_TRAINER, _Inert()))
    try:
        yield
    finally:
        for name in _NEED_A_TRAINER:
            del vars(module)[name]
        vars(module).update(saved)


class _Inert:
    """Takes any call, of itself or of a method, and does nothing."""

    def __call__(self, *args: Any, **kwargs: Any) -> "_Inert":
        return self

    def __getattr__(self, name: str) -> "_Inert":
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


class _Watcher(TorchFunctionMode):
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
