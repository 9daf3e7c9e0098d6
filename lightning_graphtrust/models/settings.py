"""The hyper-parameters that the node and the graph classifier share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from lightning.pytorch import LightningModule

from lightning_graphtrust.core.source import GraphSource
from lightning_graphtrust.errors import GraphTrustError, require, require_choice, require_count
from lightning_graphtrust.integration.loaders import trains_on_edge_weights
from lightning_graphtrust.integration.modules import initial_hparams
from lightning_graphtrust.integration.processes import spawns

_OPTIMIZERS = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}

_COUNTED = "_counted_classes"


def check_settings(settings: Mapping[str, Any]) -> None:
    require_choice("optimizer", settings["optimizer"], _OPTIMIZERS)
    require_count("hidden_channels", settings["hidden_channels"])
    require_count("num_layers", settings["num_layers"])
    require(0 <= settings["dropout"] < 1, f"dropout must be at least 0 and below 1, not {settings['dropout']!r}.")
    require(settings["lr"] > 0, f"lr must be positive, not {settings['lr']!r}.")
    require(settings["weight_decay"] >= 0, f"weight_decay must not be negative, but is {settings['weight_decay']!r}.")


def fill_settings(module: LightningModule, **found: Any) -> Mapping[str, Any]:
    """Set the hyper-parameters that are None to what was found in the data, and return them all."""
    settings: Any = module.hparams
    initial = initial_hparams(module)
    vars(module).setdefault(_COUNTED, settings["num_classes"] is None)
    for name, value in found.items():
        settings[name] = initial[name] = value if settings[name] is None else settings[name]
    require_count("in_channels", settings["in_channels"])
    require_count("num_classes", settings["num_classes"], minimum=2)
    return dict(settings)


def has_fixed_classes(module: LightningModule, datamodule: Any) -> bool:
    """Whether the classes were set beforehand, as far as we can tell, so that no label can add or renumber one."""
    counted = vars(module).get(_COUNTED) and not hasattr(datamodule, "num_classes")
    return not counted and bool(getattr(datamodule, "declares_classes", True))


def read_sizes(datamodule: Any, source: Callable[[], GraphSource]) -> dict[str, Any]:
    """``in_channels`` and ``num_classes``, as the DataModule declares them or else as the loader's data shows them.

    A graph without features also gets ``degree_features``.
    """
    if hasattr(datamodule, "num_features") and hasattr(datamodule, "num_classes"):
        return {
            "in_channels": datamodule.num_features,
            "num_classes": datamodule.num_classes,
            **({"degree_features": True} if getattr(datamodule, "featureless", False) else {}),
        }
    try:
        graph = source().graph
        labels = graph.of_graphs("y") if graph.is_collection else graph.labels
    except GraphTrustError as error:
        raise GraphTrustError(
            f"The sizes cannot be read from this loader. Set in_channels and num_classes. ({error})"
        ) from error
    return {"in_channels": graph.x.size(-1), "num_classes": int(labels.max()) + 1}


def refuse_edge_weights(module: LightningModule, able: Sequence[str]) -> None:
    """For a network that would ignore the weights of its training data. ``able`` are those that use them."""
    network = f"arch={module.hparams['arch']}" if module._stock else "your net, whose forward has no edge_weight,"
    require(
        not trains_on_edge_weights(module.trainer),
        f"The data has edge weights, which {network} would ignore. Choose an arch from {', '.join(able)}, or read "
        "the data without them (unset weight_column or edge_weights, or delete data.edge_weight).",
    )


def refuse_building_in_workers(module: LightningModule, stage: str) -> None:
    """Shards bring their network home with their store."""
    trainer: Any = module.trainer
    sharded = any(getattr(callback, "role", None) == "unlearning" for callback in trainer.callbacks)
    require(
        stage != "fit" or sharded or not spawns(trainer),
        "Under ddp_spawn and ddp_fork, a network that the workers build never reaches this module. Set in_channels and "
        'num_classes, or use strategy="ddp".',
    )


def make_optimizer(module: LightningModule) -> torch.optim.Optimizer:
    settings = module.hparams
    return _OPTIMIZERS[settings["optimizer"]](
        module.parameters(), settings["lr"], weight_decay=settings["weight_decay"]
    )
