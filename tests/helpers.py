import os
from functools import partial

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint
from plain import loader

from lightning_graphtrust.integration.processes import on_ranks

ARCHITECTURES = ("gcn", "sage", "gin", "gat", "gatv2", "supergat", "appnp", "mlp", "linear")
DDP = {"strategy": "ddp", "devices": 2}


def make_trainer(*callbacks, epochs=3, **settings):
    defaults = {
        "accelerator": "cpu",
        "logger": False,
        "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in callbacks),
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
    }
    return Trainer(max_epochs=epochs, callbacks=list(callbacks), **defaults | settings)


def fit(module, data, *callbacks, validate=False, **settings):
    trainer = make_trainer(*callbacks, **{"limit_val_batches": 1.0 if validate else 0} | settings)
    trainer.fit(module, loader(data), loader(data))
    return trainer


def weights(module):
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()]).clone()


def same_bits(first, second):
    first, second = first.state_dict(), second.state_dict()
    return first.keys() == second.keys() and all(
        first[name].numpy().tobytes() == second[name].numpy().tobytes() for name in first
    )


def edge_set(edge_index):
    return set(map(tuple, edge_index.T.tolist()))


class Recorder(Callback):
    """Keeps the weights after each step."""

    def __init__(self):
        self.weights = []

    def on_train_batch_end(self, trainer, module, *args):
        self.weights.append(weights(module))


def on_two_ranks(function):
    """What ``function()`` returns in each of two gloo processes, where ``make_trainer(**DDP)`` joins them.

    They are forked, so the function may be a closure, and sees the test's patches.
    """
    environment = dict(os.environ)
    try:
        return on_ranks(make_trainer(strategy="ddp_fork", devices=2), partial(_gathered, function))
    finally:
        os.environ.clear()
        os.environ.update(environment)


def _gathered(function, ranks):
    return ranks.gather(function())
