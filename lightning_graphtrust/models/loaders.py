"""Getting at the graph behind a Trainer's loaders."""

from collections.abc import Callable
from typing import Any, Literal

from lightning.pytorch import Trainer
from torch.utils.data import DataLoader
from torch_geometric.data import Data
from torch_geometric.loader import LinkLoader, NodeLoader

from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.graph import from_data

Stage = Literal["fit", "fit_validation", "validate", "test", "predict"]


def stage_loaders(trainer: Trainer, stage: Stage) -> list[Any]:
    """The loaders that a stage will use. Lightning has no public way to ask before the loop starts."""
    loops: dict[str, Any] = {
        "fit": trainer.fit_loop,
        "fit_validation": trainer.fit_loop.epoch_loop.val_loop,
        "validate": trainer.validate_loop,
        "test": trainer.test_loop,
        "predict": trainer.predict_loop,
    }
    source = loops[stage]._data_source
    if not source.is_defined():
        return []
    loaders = source.dataloader()
    return list(loaders) if isinstance(loaders, list | tuple) else [loaders]


def only_graph(loaders: list[Any]) -> Data | None:
    """The graph, if there is one loader and it yields one whole graph as its one batch."""
    if len(loaders) != 1 or isinstance(loaders[0], NodeLoader | LinkLoader):
        return None
    loader = loaders[0]
    try:
        if len(loader) != 1 or (isinstance(loader, DataLoader) and len(loader.dataset) != 1):  # type: ignore[arg-type]
            return None
    except TypeError:  # An endless or unsized loader.
        return None
    batch = next(iter(loader))
    return batch if isinstance(batch, Data) and getattr(batch, "num_graphs", 1) == 1 else None


def whole_graph(loaders: list[Any], who: str) -> Data:
    graph = only_graph(loaders)
    if graph is None:
        raise GraphTrustError(
            f"{who} needs a loader that yields one whole PyG Data graph as its only batch, because samplers and "
            "batches of graphs let a node appear more than once. Use torch_geometric.loader.DataLoader([data]) or "
            "GraphDataModule(data)."
        )
    return graph


def read_sizes(datamodule: Any, loaders: Callable[[], list[Any]]) -> dict[str, int]:
    """``in_channels`` and ``num_classes``, as the DataModule declares them or else as the loader's graph shows them."""
    if hasattr(datamodule, "num_features") and hasattr(datamodule, "num_classes"):
        return {"in_channels": datamodule.num_features, "num_classes": datamodule.num_classes}
    data = only_graph(loaders())
    require(data is not None, "The sizes cannot be read from this loader. Set the model's in_channels and num_classes.")
    graph = from_data(data, cuttable=False)
    return {"in_channels": graph.x.size(-1), "num_classes": int(graph.labels.max()) + 1}
