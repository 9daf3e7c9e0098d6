"""Trainer, module and DataModule settings under which ε would not hold."""

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import BatchSizeFinder, GradientAccumulationScheduler, LearningRateFinder, Timer
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning.pytorch.utilities.signature_utils import is_param_in_hook_signature

from lightning_graphtrust.callbacks._base import callbacks_of, find, optimizes_only, training_graph
from lightning_graphtrust.callbacks._privacy_data import NAME, check_preprocessing
from lightning_graphtrust.data import GraphCollectionDataModule, GraphDataModule
from lightning_graphtrust.errors import require, warn
from lightning_graphtrust.models.loaders import stage_loaders


def check_trainer(trainer: Trainer, module: LightningModule) -> None:
    def refuse(condition: object, what: str, why: str) -> None:
        require(not condition, f"Differential privacy cannot be kept with {what}: {why}")

    refuse(
        not module.automatic_optimization or len(trainer.optimizers) != 1,
        "manual optimisation or anything but one optimizer",
        "gradients could bypass the noise. Return one optimizer and let Lightning step it.",
    )
    refuse(
        isinstance(trainer.optimizers[0], torch.optim.LBFGS | torch.optim.SparseAdam),
        type(trainer.optimizers[0]).__name__,
        "it needs more than one dense gradient per step. Use Adam or SGD.",
    )
    refuse(
        not optimizes_only(trainer, module),
        "an optimizer that holds parameters from outside the module",
        "their gradients cannot be checked. Register them on the module.",
    )
    refuse(
        trainer.accumulate_grad_batches != 1
        or any(isinstance(each, GradientAccumulationScheduler) for each in callbacks_of(trainer)),
        "gradient accumulation",
        "each batch must be one accounted step. Set accumulate_grad_batches=1.",
    )
    refuse(
        trainer.gradient_clip_val or is_overridden("configure_gradient_clipping", module),
        "gradient_clip_val or configure_gradient_clipping",
        "gradients are clipped per subgraph instead. Remove it and set clip_norm.",
    )
    refuse(
        trainer.precision not in ("32-true", "64-true"),
        f"precision={trainer.precision}",
        "loss scaling and coarse rounding break the clipping bound. Use 32-true.",
    )
    refuse(
        is_overridden("backward", module) or is_param_in_hook_signature(module.training_step, "dataloader_iter", True),
        "a custom backward or a dataloader_iter step",
        "the callback must see each batch and its one backward pass. Use a plain training_step(batch, batch_idx).",
    )
    refuse(
        any(isinstance(each, Timer) and each.time_remaining() is not None for each in callbacks_of(trainer)),
        "max_time",
        "the number of steps would depend on the size of the data. Use max_epochs.",
    )
    _warn_of_lone_classes(getattr(trainer, "datamodule", None))
    if find(trainer, "unlearning"):  # No shard alone shows the traces of a statistic over the whole graph.
        check_preprocessing(training_graph(trainer, NAME), stage_loaders(trainer, "fit")[0])


def refuse_tuners(trainer: Trainer) -> None:
    """Apart from the other checks, because a tuner starts training before they run."""
    require(
        not any(isinstance(callback, LearningRateFinder | BatchSizeFinder) for callback in callbacks_of(trainer)),
        "Differential privacy cannot be kept with a learning-rate or batch-size finder: it tunes on the raw training "
        "loss. Set the value yourself.",
    )


def _warn_of_lone_classes(datamodule: object) -> None:
    """Class names count as public. One that a single record has, such as a typing error, gives that record away."""
    if isinstance(datamodule, GraphDataModule):
        graph = datamodule.graph
        labels, trained = graph.y, graph.y[graph.train_mask]
    elif isinstance(datamodule, GraphCollectionDataModule):
        groups = (datamodule.graphs, datamodule.splits["train"])
        labels, trained = (torch.tensor([int(graph.y) for graph in graphs]) for graphs in groups)
    else:
        return
    lone = (labels[labels >= 0].bincount() == 1).nonzero().view(-1)
    for number in lone[torch.isin(lone, trained)].tolist()[:1]:
        warn(
            f"Only one record has the class {datamodule.class_names[number]!r}. If the classes were read from the "
            "data, the model's shape and its exported class names reveal that record. Declare class_names."
        )
