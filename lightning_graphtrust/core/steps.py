"""Running a module's own step on a batch of ours, to see what it feeds to its loss."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torchmetrics import Metric

from lightning_graphtrust.core.graph import Graph, to_batch
from lightning_graphtrust.core.graph.container import MASKS
from lightning_graphtrust.core.graph.generate import lookalike
from lightning_graphtrust.core.modules import clone
from lightning_graphtrust.core.seeding import seeded
from lightning_graphtrust.core.task import Task

Compares = Literal["classes", "logits", "probabilities", "values", "nothing"]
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
}
_NEED_A_TRAINER = ("log", "log_dict", "optimizers", "lr_schedulers", "manual_backward", "clip_gradients")
_ROWS = 16


class LossCall(NamedTuple):
    """One call of one of torch's loss functions, or of a sigmoid, whose target is empty."""

    compares: Compares
    number: int  # Among the step's calls that compare the same.
    scores: Tensor
    target: Tensor


def has_step(module: nn.Module, step: str) -> bool:
    """Whether the module has this step, and not just Lightning's empty one."""
    origin = getattr(getattr(module, step, None), "__module__", None)
    return origin is not None and origin.partition(".")[0] not in ("lightning", "pytorch_lightning")


def scores_of_step(module: nn.Module, step: str, batch: Any, compares: Compares, number: int) -> Tensor | None:
    """What the step feeds to one of its loss calls. The step ends there, so it logs and stores nothing."""
    try:
        _run(module, step, batch, _LossWatcher([], stop=(compares, number)))
    except _Reached as reached:
        return reached.args[0]
    return None


@dataclass
class Trial:
    """A copy of a module in evaluation mode, and a made-up graph to try it on. Its labels are 0 and 1.

    Args:
        original: The module, which is left as it is.
        like: A graph with the attributes that it reads.
        real: Use ``like`` itself, with made-up labels only.
    """

    original: nn.Module
    like: Graph
    real: bool = False

    @cached_property
    def graph(self) -> Graph:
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
                    _run(module, "training_step", to_batch(self.graph.copy()), _LossWatcher([]))
            for parameter in module.parameters():
                if not nn.parameter.is_lazy(parameter) and parameter.is_floating_point():
                    parameter.add_(0.05 * torch.randn_like(parameter))
        return module.eval()

    def seeded(self, seed: int = 0) -> Any:
        return seeded(seed, self.graph.x.device)

    def run(self, step: str, graph: Graph | None = None, seed: int = 0) -> tuple[list[LossCall], Tensor | None]:
        """The step's loss calls, as far as it gets without a Trainer, and the loss that it returns, if it does."""
        calls: list[LossCall] = []
        module, output = self.module, None
        if has_step(module, step):
            with self.seeded(seed), suppress(Exception):
                output = _run(module, step, to_batch((graph or self.graph).copy()), _LossWatcher(calls))
        if any(layer.training for layer in module.modules()):  # The step switches it on, so it scores otherwise.
            module.eval()
            calls.clear()
        output = output.get("loss") if isinstance(output, Mapping) else output
        return calls, output if isinstance(output, Tensor) and output.numel() == 1 else None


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


class _LossWatcher(TorchFunctionMode):
    def __init__(self, calls: list[LossCall], stop: tuple[Compares, int] | None = None) -> None:
        super().__init__()
        self._calls, self._stop = calls, stop
        self._counts: Counter[Compares] = Counter()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if compares := _LOSSES.get(func):
            named = dict(zip(("input", "target"), args, strict=False)) | (kwargs or {})
            if (compares, self._counts[compares]) == self._stop:
                raise _Reached(named["input"])
            if self._stop is None:
                target = named.get("target", torch.zeros(0))
                self._calls.append(LossCall(compares, self._counts[compares], named["input"], target))
            self._counts[compares] += 1
        return func(*args, **kwargs or {})
