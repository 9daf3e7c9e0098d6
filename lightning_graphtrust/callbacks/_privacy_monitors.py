"""A metric that steers training, or that is shared as covered by ε, must be computed without training data."""

from collections.abc import Sequence
from contextlib import suppress

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch.optim.lr_scheduler import ReduceLROnPlateau
from torch_geometric.data import Batch

from lightning_graphtrust.callbacks._base import callbacks_of
from lightning_graphtrust.callbacks._privacy_scoring import shows_training_nodes
from lightning_graphtrust.callbacks._steps import StepRunner
from lightning_graphtrust.core.graph.transforms import refuse_global_transforms
from lightning_graphtrust.core.modules import attributes, clone, perturbed
from lightning_graphtrust.core.seeding import seeded
from lightning_graphtrust.core.withheld import TrainingNodes
from lightning_graphtrust.errors import GraphTrustError, require, warn
from lightning_graphtrust.models.loaders import collection_of, only_graph, stage_loaders
from lightning_graphtrust.privacy.graphs import Graphs
from lightning_graphtrust.privacy.population import Population

_PUBLIC_METRICS = ("epoch", "step")


def shareable_metrics(
    trainer: Trainer, module: LightningModule, population: Population, nodes: TrainingNodes
) -> set[str]:
    with suppress(GraphTrustError):
        if is_held_out(trainer, population, nodes) and not _unprobed_hooks(module):
            return _safe_metrics(trainer, module, population)
    return set()


def check_monitors(trainer: Trainer, module: LightningModule, population: Population, nodes: TrainingNodes) -> None:
    configs = trainer.lr_scheduler_configs
    for name, value in attributes(module):
        require(
            not isinstance(value, ReduceLROnPlateau) or any(value is config.scheduler for config in configs),
            f"`{name}` is stepped by hand, perhaps on a metric of the training nodes. Return it from "
            "configure_optimizers with a validation metric to monitor.",
        )
    plateaus = [(config.scheduler, config.monitor) for config in configs if config.reduce_on_plateau]
    monitors = _monitors([*((each, getattr(each, "monitor", None)) for each in callbacks_of(trainer)), *plateaus])
    if not monitors:
        return
    safe = _safe_metrics(trainer, module, population) if is_held_out(trainer, population, nodes) else set()
    where = (
        "on graphs that are not training graphs"
        if population.unit == "graph"
        else "on one graph with a train_mask (with snapshots, a node_id), so that the training nodes can be removed"
    )
    for metric, who in monitors.items():
        require(
            metric in safe or metric.removesuffix("_epoch") in safe,
            f"{who} monitors `{metric}`, which would let training {population.unit}s steer the weights outside ε. "
            f"Monitor a metric that validation computes from its batch alone, {where}. Such metrics here: "
            f"{', '.join(sorted(safe)) or 'none'}.",
        )
    for hook in _unprobed_hooks(module):
        warn(f"ε holds only if `{next(iter(monitors))}` reads nothing that {hook} keeps from training, such as a loss.")


def _unprobed_hooks(module: LightningModule) -> list[str]:
    """They may keep a training loss for validation to read. A trial would also step real optimizers and write files."""
    return [hook for hook in ("on_train_batch_end", "on_train_epoch_end") if is_overridden(hook, module)]


def _monitors(watched: Sequence[tuple[object, object]]) -> dict[str, str]:
    return {name: type(who).__name__ for who, name in watched if isinstance(name, str) and name not in _PUBLIC_METRICS}


def is_held_out(trainer: Trainer, population: Population, nodes: TrainingNodes) -> bool:
    """Whether validation will run without any training data."""
    loaders = stage_loaders(trainer, "fit_validation")
    if isinstance(population, Graphs):
        graphs = collection_of(loaders)
        return bool(graphs) and not population.overlaps(graphs or [])
    if not shows_training_nodes(only_graph(loaders), nodes):
        return False
    refuse_global_transforms(loaders[0])
    return True


def _safe_metrics(trainer: Trainer, module: LightningModule, population: Population) -> set[str]:
    """The metrics that change with the validation batch, and not with an earlier training step."""
    device = population.device
    scale = 1 + min(population.num_classes, 1000) // 20  # With many classes, a small batch has no right answer.

    def made_up(size: int) -> Batch:
        return population.made_up([size] if population.unit == "node" else [3] * size, seed=size).batch()

    first_batch, other_batch, training_batch = (made_up(size * scale) for size in (37, 53, 41))
    for batch in (first_batch, other_batch) if population.unit == "node" else ():
        batch.val_mask, batch.train_mask = batch.train_mask, ~batch.train_mask

    def validate(copy: LightningModule, batch: Batch, earlier: dict[str, float] | None = None) -> dict[str, str]:
        with seeded(0, device), torch.no_grad():
            metrics = StepRunner(trainer, earlier).validation_metrics(clone(copy).eval(), batch.clone())
        return {name: f"{value:.6g}" for name, value in metrics.items()}

    reads_batch, reads_training = set(), set()
    try:
        for seed in range(3):  # With one set of weights, a coarse metric may tie by chance.
            with seeded(seed, device):
                copy, training = perturbed(module), StepRunner(trainer)
                first, other = validate(copy, first_batch), validate(copy, other_batch)
                training.training_loss(copy.train(), training_batch.clone())
                after_training = validate(copy, first_batch, training.numbers())
            reads_batch |= {name for name in first if first[name] != other.get(name)}
            reads_training |= {name for name in first if first[name] != after_training.get(name)}.union(training.logged)
    except Exception as error:
        raise GraphTrustError(
            f"Validation failed on a made-up batch without training data ({type(error).__name__}: {error}), so it "
            "cannot steer private training. Let validation_step score only the held-out data in its batch."
        ) from error
    return reads_batch - reads_training
