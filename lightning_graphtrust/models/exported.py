"""The folder that ``graphtrust export`` writes: weights, schema and guarantees."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from lightning_graphtrust.core.files import read_json, write_atomically, write_json
from lightning_graphtrust.core.modules import clone
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.models.adapter import LogitsFn
from lightning_graphtrust.models.ensemble import ShardEnsemble
from lightning_graphtrust.models.graph_classifier import GraphClassifier
from lightning_graphtrust.models.node_classifier import NodeClassifier
from lightning_graphtrust.unlearning.codec import decode_tensors, encode_tensors

FORMAT = 1
FILES = WEIGHTS, SCHEMA, GUARANTEES = ("model.safetensors", "schema.json", "guarantees.json")
_STOCK: dict[str, Any] = {kind.__name__: kind for kind in (NodeClassifier, GraphClassifier)}


def write_exported(
    folder: Path, served: nn.Module, weights: dict[str, Any], schema: dict[str, Any], guarantees: dict[str, Any]
) -> None:
    ensemble = None
    network: Any = served
    if isinstance(served, ShardEnsemble):
        require(served.members, "No shard is left, so there is no model to export.")
        ensemble = {"shards": [int(number) for number in served.members], "repair": served.repair}
        network = next(iter(served.members.values()))
    arguments = None
    if type(network) in _STOCK.values() and network._stock:
        arguments = {name: value for name, value in network.hparams.items() if not name.startswith("_")}
    description = {"model": type(network).__name__, "arguments": arguments, "ensemble": ensemble}
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / WEIGHTS, encode_tensors(weights))
    write_json(folder / SCHEMA, {"format": FORMAT, **schema, **description})
    write_json(folder / GUARANTEES, guarantees)


def load_exported(folder: str | Path, module: nn.Module | None = None, logits_fn: LogitsFn | None = None) -> nn.Module:
    """Load an exported model, in eval mode. No code in the folder is run.

    Args:
        folder: What ``graphtrust export --out`` wrote.
        module: An untrained instance of your own module. A stock ``NodeClassifier`` or ``GraphClassifier`` needs none.
        logits_fn: How an ensemble gets the logits of ``module``, if not from its ``forward``.
    """
    folder = Path(folder)
    schema = read_json(folder / SCHEMA, FORMAT)
    if module is None:
        require(schema["arguments"], f"This model is your own {schema['model']}. Pass an untrained one as module=.")
        module = _STOCK[schema["model"]](**schema["arguments"])
    weights = decode_tensors((folder / WEIGHTS).read_bytes())
    if schema["ensemble"] is None:
        served = clone(module)
    else:
        served = ensemble = ShardEnsemble(schema["ensemble"]["repair"], logits_fn)
        members = {number: clone(module) for number in schema["ensemble"]["shards"]}
        ensemble.set_members(members, torch.empty_like(weights["log_priors"]))
    try:
        served.load_state_dict(weights)
    except RuntimeError as error:
        raise GraphTrustError(f"The weights in {folder} do not fit this module. {error}") from None
    return served.eval()
