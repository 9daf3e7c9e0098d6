"""After a sharded fit, the user's module is still untrained. Whatever Trainer it meets, it must say so."""

from functools import partial

from lightning.pytorch import LightningModule
from torch import nn

from lightning_graphtrust.errors import require


def mark_template(module: LightningModule) -> None:
    vars(module)["setup"] = partial(_guarded_setup, module)


def unmark_template(module: nn.Module) -> None:
    if is_template(module):
        del module.setup


def refuse_template(module: nn.Module, use: str) -> None:
    require(
        not is_template(module),
        f"After a sharded fit, {type(module).__name__} is still the untrained template. Pass the callback's "
        f".ensemble to {use} instead.",
    )


def is_template(module: nn.Module) -> bool:
    return getattr(vars(module).get("setup"), "func", None) is _guarded_setup


def _guarded_setup(module: LightningModule, stage: str) -> None:
    if stage != "fit":
        refuse_template(module, f"trainer.{getattr(stage, 'value', stage)}")
    unmark_template(module)
    module.setup(stage)
