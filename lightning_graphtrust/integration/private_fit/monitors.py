"""A metric that steers training, or that is shared as covered by ε, must be computed without training data."""

from collections.abc import Iterable

import torch
from lightning.pytorch import LightningModule, Trainer
from torch.optim.lr_scheduler import ReduceLROnPlateau
from torch_geometric.data import Batch

from lightning_graphtrust.core.graph import to_batch
from lightning_graphtrust.core.graph.copies import place_of
from lightning_graphtrust.core.hashing import fingerprint
from lightning_graphtrust.core.modules import attributes, clone, perturbed
from lightning_graphtrust.core.seeding import seeded
from lightning_graphtrust.core.source import GraphSource
from lightning_graphtrust.core.withheld import TrainingNodes
from lightning_graphtrust.errors import GraphTrustError, Problems, require
from lightning_graphtrust.integration.coverage import is_stock
from lightning_graphtrust.integration.loaders import source_of
from lightning_graphtrust.integration.packages import is_overridden
from lightning_graphtrust.integration.steps import StepRunner
from lightning_graphtrust.integration.trainers import callbacks_of
from lightning_graphtrust.privacy.dp_adam.population import Population

_PUBLIC_METRICS = ("epoch", "step")
# These may keep a training loss for validation to read. A trial of them would step real optimizers and write files.
_UNTRIED_HOOKS = (
    *("on_train_epoch_start", "on_train_batch_end", "on_train_epoch_end"),
    *("on_before_backward", "on_after_backward", "on_before_optimizer_step", "on_before_zero_grad"),
)


class Monitors:
    """Finds the validation metrics that follow their batch and no training step, by trials on made-up batches.

    Args:
        shares: Whether a logger will send validation metrics away.

    Attributes:
        safe: The names of those metrics. None for a module of ours whose metrics neither steer nor are shared.
    """

    def __init__(
        self,
        trainer: Trainer,
        module: LightningModule,
        population: Population,
        training: GraphSource,
        nodes: TrainingNodes,
        shares: bool,
    ) -> None:
        self._trainer, self._module, self._population = trainer, module, population
        self._steering = _steering(trainer, module)
        self._earlier: LightningModule | None = None
        self.safe: set[str] | None = None
        tries = self._steering or shares or not is_stock(module)
        if tries or population.unit == "graph":
            try:
                if trainer.limit_val_batches == 0 or not self._is_held_out(training, nodes):
                    self.safe = set()
                elif tries:
                    self.safe = self._safe_metrics()
            except GraphTrustError:
                if self._steering:
                    raise
                self.safe = set()
        self.distrust(())
        self.end_validation()

    def distrust(self, metrics: Iterable[str]) -> None:
        """Count these metrics as computed from training data, and refuse to let any such metric steer."""
        if self.safe is None:
            return
        self.safe.difference_update(metrics)
        unit = self._population.unit
        where = (
            "on graphs that are not training graphs"
            if unit == "graph"
            else "on one graph with a train_mask (with snapshots, a node_id), so that the training nodes can be removed"
        )
        for metric, who in self._steering.items():
            require(
                metric in self.safe or metric.removesuffix("_epoch") in self.safe,
                f"{who} monitors `{metric}`, which would let training {unit}s steer the weights outside ε. Monitor a "
                f"metric that validation computes from its batch alone, and from nothing that training keeps, {where}. "
                f"Such metrics here: {', '.join(sorted(self.safe)) or 'none'}.",
            )

    def start_validation(self) -> None:
        """With the present weights, the module must score as it would have before the latest real steps."""
        if self._earlier is not None:
            self._earlier.load_state_dict(self._module.state_dict())
            others = {name: float(v) + 1 for name, v in self._trainer.callback_metrics.items() if v.numel() == 1}
            others = {name: value for name, value in others.items() if name not in (self.safe or ())}
            before, now = self._validate(self._earlier, 37, others), self._validate(self._module, 37)
            self.distrust(name for name in now if now[name] != before.get(name))

    def end_validation(self) -> None:
        if self.safe and any(is_overridden(hook, self._module) for hook in _UNTRIED_HOOKS):
            self._earlier = clone(self._module)

    def _is_held_out(self, training: GraphSource, nodes: TrainingNodes) -> bool:
        """Whether validation will run without any training data."""
        try:
            source = source_of(self._trainer, "fit_validation")
        except GraphTrustError:
            return False
        if training.level == "graph":
            return not _overlap(training, source)
        if not source.is_one_graph or not nodes.are_marked_in(source.graph):
            return False
        Problems(source.provenance.problems("records")).refuse()
        return True

    def _safe_metrics(self) -> set[str]:
        reads_batch, reads_training = set(), set()
        for seed in range(3):  # With one set of weights, a coarse metric may tie by chance.
            with seeded(seed, self._population.device):
                copy, training = perturbed(self._module), StepRunner(self._trainer)
                first, other = self._validate(copy, 37), self._validate(copy, 53)
                training.training_loss(copy.train(), self._made_up(41, "train"))
                after_training = self._validate(copy, 37, training.numbers())
            reads_batch |= {name for name in first if first[name] != other.get(name)}
            reads_training |= {name for name in first if first[name] != after_training.get(name)}.union(training.logged)
        return reads_batch - reads_training

    def _validate(self, module: LightningModule, size: int, logged: dict[str, float] | None = None) -> dict[str, str]:
        try:
            with seeded(0, self._population.device), torch.no_grad():
                runner = StepRunner(self._trainer, logged)
                metrics = runner.validation_metrics(clone(module).eval(), self._made_up(size, "val"))
        except Exception as error:
            raise GraphTrustError(
                f"Validation failed on a made-up batch without training data ({type(error).__name__}: {error}), so it "
                "cannot steer private training. Let validation_step score only the held-out data in its batch."
            ) from error
        return {name: f"{value:.6g}" for name, value in metrics.items()}

    def _made_up(self, size: int, split: str) -> Batch:
        population = self._population
        size *= 1 + min(population.num_classes, 1000) // 20  # With many classes, a small batch has no right answer.
        graph = population.made_up([size] if population.unit == "node" else [3] * size, seed=size).graph
        if split == "val" and population.unit == "node":
            graph = graph.with_nodes(val_mask=graph.predicted, train_mask=torch.zeros_like(graph.predicted))
        return to_batch(graph, split)


def _overlap(training: GraphSource, other: GraphSource) -> bool:
    """Whether any is a training graph: by ``graph_id``, or by being the same object.

    Distinct records may be equal graphs, so equal content counts only if most of them have it.
    """
    if "graph_id" in training.items[0] and "graph_id" in other.items[0]:
        return not set(training.graph.graph_ids).isdisjoint(other.graph.graph_ids)
    if not set(map(place_of, training.items)).isdisjoint(map(place_of, other.items)):
        return True
    known = set(map(fingerprint, training.items))
    return 2 * sum(fingerprint(graph) in known for graph in other.items) > len(other.items)


def _steering(trainer: Trainer, module: LightningModule) -> dict[str, str]:
    """The metrics that are monitored, each with who does it."""
    configs = trainer.lr_scheduler_configs
    for name, value in attributes(module):
        require(
            not isinstance(value, ReduceLROnPlateau) or any(value is config.scheduler for config in configs),
            f"`{name}` is stepped by hand, perhaps on a metric of the training nodes. Return it from "
            "configure_optimizers with a validation metric to monitor.",
        )
    watched = [(each, getattr(each, "monitor", None)) for each in callbacks_of(trainer)]
    watched += [(config.scheduler, config.monitor) for config in configs if config.reduce_on_plateau]
    return {name: type(who).__name__ for who, name in watched if isinstance(name, str) and name not in _PUBLIC_METRICS}
