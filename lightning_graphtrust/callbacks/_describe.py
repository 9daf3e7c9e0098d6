"""What a report says of the data and of the settings."""

from typing import Any

import yaml
from lightning.pytorch import LightningModule, Trainer

from lightning_graphtrust.data import GraphCollectionDataModule, GraphDataModule
from lightning_graphtrust.report.document import graph_section


def data_sections(source: Any) -> dict[str, Any]:
    """``data`` and ``graph``. Of anything but our own DataModules, only the name of the class is known."""
    if not isinstance(source, GraphDataModule | GraphCollectionDataModule):
        return {"data": {"name": type(source).__name__, "num_features": None, "class_names": None, "schema": None}}
    data = {name: getattr(source, name) for name in ("name", "num_features", "class_names", "schema")}
    return {"data": data, "graph": graph_section(source.graph) if isinstance(source, GraphDataModule) else None}


def trainer_config(trainer: Trainer, module: LightningModule) -> str:
    """YAML like that of a run directory, for a Trainer that the command line did not build."""
    arguments = {
        name: value
        for name, value in module.hparams.items()
        if type(value) in (bool, int, float, str) and not name.startswith("_")
    }
    model = {"class_path": f"{type(module).__module__}.{type(module).__qualname__}", "init_args": arguments}
    settings = {name: getattr(trainer, name) for name in ("max_epochs", "max_steps", "precision", "world_size")}
    return yaml.safe_dump({"model": model, "trainer": settings}, sort_keys=False)
