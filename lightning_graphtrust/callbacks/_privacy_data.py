"""Reading the training data once, and standing in for its loader afterwards."""

from collections.abc import Iterator, Sized
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_info
from torch.nn.parameter import is_lazy
from torch.utils.data import DataLoader
from torch_geometric.data import Batch

from lightning_graphtrust.callbacks._base import ranks_of, training_graph
from lightning_graphtrust.callbacks._steps import StepRunner
from lightning_graphtrust.core.graph import from_data, to_batch
from lightning_graphtrust.core.graph.copies import repeats_items
from lightning_graphtrust.core.graph.generate import lookalike
from lightning_graphtrust.core.hashing import digest, fingerprint, graph_digest
from lightning_graphtrust.core.modules import refuse_hidden_graph
from lightning_graphtrust.core.task import Task
from lightning_graphtrust.core.withheld import TrainingNodes
from lightning_graphtrust.data import GraphCollectionDataModule
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.models.loaders import collection_of, stacked_graph, stage_loaders
from lightning_graphtrust.privacy.graphs import REPEATED, Graphs, has_one_label
from lightning_graphtrust.privacy.mechanism import Mechanism
from lightning_graphtrust.privacy.nodes import Nodes
from lightning_graphtrust.privacy.population import Population, Unit
from lightning_graphtrust.privacy.preprocessing import refuse_standardised_graphs

NAME = "DifferentialPrivacy"
_FIRST_GRAPHS = 32


class TrainingData:
    """Takes the place of the training loader, so that an epoch is one step and no step pays for the whole graph.

    Its first batch is real data, read a second time, which shows whether anything alters a batch on its way. The
    later ones are made up. The callback replaces the content of all of them by a secret draw.

    Attributes:
        training_nodes: Those that ε protects.
    """

    _first: Batch | None
    _stand_in: Batch

    def __init__(self, trainer: Trainer, module: LightningModule, mechanism: Mechanism, task: Task | None) -> None:
        self._task = task
        self._trainer, self._module, self._singletons = trainer, module, mechanism.num_splits == "singleton"
        self.training_nodes = TrainingNodes()
        loaders = stage_loaders(trainer, "fit")
        self.unit: Unit = "graph" if is_collection(module, loaders) else "node"
        whole = self._read_graphs(loaders) if self.unit == "graph" else self._read_nodes(loaders)
        require(
            len(set(ranks_of(trainer).gather(whole))) == 1,
            "The processes' training loaders hold different data. Under privacy they share one secret draw, so give "
            "each the whole training set, split with a fixed seed.",
        )

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Batch]:
        first, self._first = self._first, None
        yield self._stand_in.clone() if first is None else first

    def install(self) -> None:
        """Lightning has no public way to change a loader. Other callbacks can still ask for the user's own."""
        loop: Any = self._trainer.fit_loop
        own, loop._data_source.instance, loop._combined_loader = loop._data_source.instance, self, None
        try:
            loop.setup_data()
        finally:
            loop._data_source.instance = own

    def population(self, first_batch: Any) -> Population:
        """The units, once the module's own hooks have run. The data is handed over, so this works once."""
        seen = fingerprint(first_batch) if self.unit == "graph" else graph_digest(from_data(first_batch))
        require(
            seen == self._expected,
            "The batch differs from the loader's graph, so a hook, callback or random transform changes it before "
            "it is cut, where one record can affect others. Move that work into training_step.",
        )
        module, data = self._module, vars(self).pop("_data")
        rows = data.num_nodes if self.unit == "node" else None
        refuse_hidden_graph(module, rows, f"{self.unit}s would influence each other's gradients")
        population = Nodes(data, self._task, self._singletons) if self.unit == "node" else data
        if any(map(is_lazy, module.parameters())):  # A first step gives lazy layers their shapes.
            StepRunner(self._trainer).training_loss(module, population.made_up([6]).batch())
        return population

    def _read_nodes(self, loaders: list[Any]) -> str:
        graph = training_graph(self._trainer, NAME)
        self.training_nodes = TrainingNodes.of(graph)
        self._expected = graph_digest(graph)
        self._data: Any = graph.to(self._module.device)
        self._first = to_batch(stacked_graph(loaders, NAME))
        self._stand_in = to_batch(lookalike(self._data, [2], num_classes=2))
        return self._expected

    def _read_graphs(self, loaders: list[Any]) -> str:
        trainer = self._trainer
        require(self._singletons, 'With one label per graph, each graph is its own unit. Leave num_splits="singleton".')
        steps = getattr(getattr(trainer, "datamodule", None), "graph_wide", None)
        require(
            not steps,
            f"{NAME} cannot keep its guarantee with {', '.join(steps or ())}: one graph then changes the data of "
            "others. Turn it off in the DataModule.",
        )
        require(
            not trainer.reload_dataloaders_every_n_epochs,  # type: ignore[attr-defined]
            f"{NAME} reads the graphs once. Set reload_dataloaders_every_n_epochs=0.",
        )
        graphs = collection_of(loaders)
        if graphs is None:
            raise GraphTrustError(
                f"For whole graphs, {NAME} needs one torch_geometric.loader.DataLoader over a list or data set, "
                "without a weighted or custom sampler, since it draws each step's graphs itself."
            )
        require(not repeats_items(loaders[0].dataset), REPEATED)
        refuse_standardised_graphs(graphs)
        if isinstance(source := getattr(trainer, "datamodule", None), GraphCollectionDataModule):
            refuse_standardised_graphs(source.graphs)
        collate = loaders[0].collate_fn
        self._data = Graphs(graphs, collate, self._module.device, self._task)
        self._expected = fingerprint(collate(graphs[:_FIRST_GRAPHS]))
        self._first = collate(collection_of(loaders, _FIRST_GRAPHS) or [])
        self._stand_in = self._data.made_up([2]).batch()
        if len(loaders[0]) > 1:
            rank_zero_info("Under privacy an epoch is one step, and sample_rate takes the place of the batch size.")
        return digest({"graphs": [fingerprint(graph) for graph in graphs]}) if trainer.world_size > 1 else ""


def is_collection(module: LightningModule, loaders: list[Any]) -> bool:
    """Whether the module says that it labels whole graphs, or else the loader's first graph has one label."""
    if getattr(module, "graph_level", False):
        return True
    dataset = loaders[0].dataset if len(loaders) == 1 and isinstance(loaders[0], DataLoader) else None
    first = dataset[0] if isinstance(dataset, Sized) and len(dataset) and hasattr(dataset, "__getitem__") else None
    return has_one_label(first)
