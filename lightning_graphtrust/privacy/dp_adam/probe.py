"""Trying a module on made-up graphs, to learn whether its per-subgraph gradients can be trusted."""

from collections.abc import Callable, Collection
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.data import Batch
from torch_geometric.nn import norm

from lightning_graphtrust.core.hashing import digest
from lightning_graphtrust.core.modules import clone, perturbed
from lightning_graphtrust.core.seeding import generator_states, seeded
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.privacy.dp_adam.cut import Cut
from lightning_graphtrust.privacy.dp_adam.inputs import exact_device
from lightning_graphtrust.privacy.dp_adam.loop import clipped_sum_by_loop, gradient
from lightning_graphtrust.privacy.dp_adam.population import Population
from lightning_graphtrust.privacy.dp_adam.single_pass import SinglePass

Step = Callable[[Any, Batch], Tensor | None]

_BATCH_LAYERS = (nn.modules.batchnorm._BatchNorm, norm.BatchNorm, norm.DiffGroupNorm)
# Given `batch`, these stay within each graph, so they are sound where a whole graph is the unit.
_GRAPH_LAYERS = (norm.GraphNorm, norm.GraphSizeNorm, norm.InstanceNorm, norm.MeanSubtractionNorm, norm.PairNorm)
_DROPOUTS = (functional.dropout, functional.alpha_dropout, torch.dropout)
_TOLERANCE = {torch.float64: 1e-8, torch.float32: 2e-4}
_BLOCK = 2048
_DRAWS = "the step draws random numbers outside dropout, so its subgraphs cannot be shown to be independent"


class Findings(NamedTuple):
    """``obstacle`` is why the single pass cannot stand in for the loop, or None. ``dropout`` is the highest rate."""

    obstacle: str | None
    dropout: float


def probe(
    module: nn.Module, step: Step, trained: Collection[str], population: Population, loss_reduction: str, real: bool
) -> Findings:
    """Refuse a module whose loss is not a sum of independent per-subgraph terms.

    Only copies of the module run, on made-up graphs that have the population's attributes.

    Args:
        step: Computes a module's training loss on a batch.
        trained: The names of the parameters that the optimizer updates.
        real: Also look for coupling that only the real values bring out. That is no reason to refuse, since the loop
            is free of it. Where there is none the two give the same sum, so the choice reveals nothing.
    """
    for name, layer in module.named_modules():
        per_graph = isinstance(layer, _GRAPH_LAYERS) or (isinstance(layer, norm.LayerNorm) and layer.mode == "graph")
        require(
            not isinstance(layer, _BATCH_LAYERS) and not (per_graph and population.unit == "node"),
            f"Layer `{name}` ({type(layer).__name__}) normalises over the whole batch, so one {population.unit} "
            "changes every subgraph's gradient. Use a per-node layer such as torch.nn.LayerNorm."
            + " replace_batch_norm=True swaps it for one."
            * isinstance(layer, nn.BatchNorm1d | norm.BatchNorm),
        )
    # Singletons, uneven parts, a large part, and outliers that would trip a limit on the batch's loss.
    shapes = [((1,) * 5, 0), ((3, 1, 8, max(30, 2 * population.num_classes)), 0), ((4, 2, 150), 0), ((1, 2, 2), 3)]
    population, probing = population.on(exact_device(population.device)), _Probing()
    cuts = [population.made_up(sizes, seed, outliers) for seed, (sizes, outliers) in enumerate(shapes)]
    is_joined = torch.distributed.is_available() and torch.distributed.is_initialized()
    with seeded(0, population.device), probing, _Alone() if is_joined else nullcontext():
        subject = _runnable(module, step, trained, loss_reduction, cuts[0], population.unit)
        subject.check_stateless(cuts[0], cuts[1])
        subject.check_reads_batch(*(population.made_up([1] * 9, seed) for seed in (1, 2)))
        if all(map(subject.ignores_seed, cuts)):
            for cut in cuts:
                subject.check_additive(cut)
        if any(map(subject.draws, cuts)):  # Even a branch that is seldom taken could mix subgraphs.
            return Findings(_DRAWS, probing.dropout)
        obstacle = next(filter(None, map(subject.single_pass_obstacle, cuts)), None)
        if real and not obstacle and not all(map(subject.adds_up, population.halved_blocks(_BLOCK))):
            obstacle = "on some of the data's values, the loss of a batch is not the total of its subgraphs' losses"
        return Findings(obstacle, probing.dropout)


def _runnable(
    module: nn.Module, step: Step, trained: Collection[str], reduction: str, cut: Cut, unit: str
) -> "_Subject":
    """A copy in float64, which shows far weaker coupling, or in float32 if the module insists on it."""
    failure = None
    for dtype in _TOLERANCE:
        subject = _Subject(
            perturbed(module).to(cut.subgraph.device).to(dtype).train(), step, trained, reduction, dtype, unit
        )
        try:
            replace(subject, module=clone(subject.module)).gradient(cut)
        except GraphTrustError as error:
            failure = error
        else:
            return subject
    assert failure is not None
    raise failure


@dataclass(frozen=True)
class _Subject:
    module: nn.Module
    step: Step
    trained: Collection[str]
    reduction: str
    dtype: torch.dtype
    unit: str

    @property
    def parameters(self) -> list[nn.Parameter]:
        return [parameter for name, parameter in self.module.named_parameters() if name in self.trained]

    def loss(self, batch: Batch) -> Tensor | None:
        batch.apply(
            lambda value: value.to(self.dtype) if isinstance(value, Tensor) and value.is_floating_point() else value
        )
        return self.step(self.module, batch)

    def gradient(self, cut: Cut, seed: int = 0) -> Tensor:
        try:
            with seeded(seed, cut.subgraph.device):
                return gradient(self.loss, cut, self.parameters, self.reduction)
        except GraphTrustError:
            raise
        except Exception as error:
            smallest = "one node without edges" if self.unit == "node" else "one small graph"
            raise GraphTrustError(
                f"The training step failed on a made-up batch of {len(cut.subgraph)} node(s) "
                f"({type(error).__name__}: {error}). Under privacy it must work on any batch, down to {smallest}, "
                "and take all its data from the batch."
            ) from error

    def agree(self, first: Tensor, second: Tensor) -> bool:
        return bool((first - second).norm() <= _TOLERANCE[self.dtype] * second.norm())

    def check_stateless(self, first: Cut, second: Cut) -> None:
        fresh = replace(self, module=clone(self.module))
        before = self._state()
        require(
            self.gradient(first).isfinite().all(),
            "The training step gives non-finite gradients on a graph of isolated nodes, so private training would "
            "learn nothing. Look for a division by the degree, or a mean over no edges.",
        )
        for name, value in self._state().items():
            require(
                value == before.get(name),
                f"A training step changes `{name}` directly, so data would reach the model without clipping or noise. "
                "Remove running statistics and other state that is computed from batches.",
            )
        require(
            self.agree(self.gradient(second), fresh.gradient(second)),
            "The training step's gradient depends on earlier batches, so a node would act outside its own clipped "
            "subgraph. Remove caches and running statistics, and draw random numbers from the global generators.",
        )

    def check_reads_batch(self, first: Cut, second: Cut) -> None:
        require(
            not self.agree(self.gradient(first), self.gradient(second)),
            "The training step gives the same gradient on different batches, so every subgraph would see the same "
            "data. Take all data from the batch, not from a global variable or the DataModule.",
        )

    def ignores_seed(self, cut: Cut) -> bool:
        return self.agree(self.gradient(cut, seed=1), self.gradient(cut, seed=2))

    def draws(self, cut: Cut) -> bool:
        before = generator_states(cut.subgraph.device)
        self.loss(cut.batch())
        return generator_states(cut.subgraph.device) != before

    def check_additive(self, cut: Cut) -> None:
        if self.adds_up(cut):
            return
        other = "sum" if self.reduction == "mean" else "mean"
        require(
            not replace(self, reduction=other).adds_up(cut),
            f'The loss is a {other} over {self.unit}s, but loss_reduction is "{self.reduction}". '
            f'Pass loss_reduction="{other}".',
        )
        raise GraphTrustError(
            "The loss on a batch is not the total of its subgraphs' losses, so one of them changes the others' "
            "gradients and clipping would not bound its influence. Look for statistics or pooling over the "
            "batch, a class-weighted mean, ignore_index on a real class, a loss over edges, or data that does not "
            f"come from the batch. The loss must be a plain mean or sum over the training {self.unit}s."
        )

    def single_pass_obstacle(self, cut: Cut) -> str | None:
        parameters, batch = self.parameters, cut.batch()
        try:
            with SinglePass(self.module, parameters, cut, batch) as recording, torch.enable_grad():
                loss = self.loss(batch)
                if loss is not None:
                    loss.backward()
            compute = partial(recording.clipped_sum, scale=cut.loss_scale(self.reduction))
            # With a tiny norm every subgraph is clipped, and with a huge one none is.
            results = {clip_norm: compute(clip_norm) for clip_norm in (1e-6, 1e30)}
        except Exception as error:
            return f"a parameter cannot be copied per node ({type(error).__name__})"
        if recording.obstacle:
            return recording.obstacle
        for clip_norm, fast in results.items():
            slow = clipped_sum_by_loop(self.loss, cut, parameters, clip_norm, self.reduction)
            scale = torch.stack([value.norm() for value in slow.values()]).norm()
            for name, parameter in self.module.named_parameters():
                if parameter in slow:
                    difference = (fast.get(parameter, 0) - slow[parameter]).norm()
                    if not difference <= _TOLERANCE[self.dtype] * scale:
                        return f"the single pass does not reproduce the gradient of `{name}`"
        return None

    def adds_up(self, cut: Cut) -> bool:
        return self.agree(self.gradient(cut), torch.stack([self.gradient(part) for part in cut.parts()]).sum(0))

    def _state(self) -> dict[str, str]:
        state = self.module.state_dict() | dict(self.module.named_buffers())
        return {name: digest({name: value}) for name, value in state.items()}


class _Probing(TorchFunctionMode):
    """Training mode with dropout as the identity. Eval mode would also hide what only happens in training."""

    dropout = 0.0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _DROPOUTS and args:
            self.dropout = max(self.dropout, args[1] if len(args) > 1 else (kwargs or {}).get("p", 0.5))
            return args[0]
        return func(*args, **(kwargs or {}))


class _Alone(TorchDispatchMode):
    """Every rank probes the same graphs, so mixing their batches would otherwise go unnoticed."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        require(
            "c10d" not in func.namespace,
            f"The training step calls {func.overloadpacket.__name__.strip('_')}, so one rank's data could change "
            "another's gradients. Remove it: the callback adds the ranks' gradients up itself.",
        )
        return func(*args, **(kwargs or {}))
