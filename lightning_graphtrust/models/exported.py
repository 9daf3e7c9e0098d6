"""The folder that ``graphtrust export`` writes: weights, schema and guarantees."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import nn

from lightning_graphtrust.core.files import (
    STATE_SUFFIX,
    file_digest,
    listed_files,
    read_json,
    write_atomically,
    write_json,
)
from lightning_graphtrust.core.modules import clone
from lightning_graphtrust.core.predictor import LogitsFn
from lightning_graphtrust.core.state import decode_state
from lightning_graphtrust.core.withheld import TrainingNodes, mark_private, withhold
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.integration.modules import allow_tracing
from lightning_graphtrust.models.ensemble import ShardEnsemble
from lightning_graphtrust.models.graph_classifier import GraphClassifier
from lightning_graphtrust.models.node_classifier import NodeClassifier
from lightning_graphtrust.unlearning.codec import decode_tensors, encode_tensors
from lightning_graphtrust.unlearning.shards import ShardPlan

FORMAT = 2
FILES = WEIGHTS, SCHEMA, GUARANTEES = ("model.safetensors", "schema.json", "guarantees.json")
_STOCK: dict[str, Any] = {kind.__name__: kind for kind in (NodeClassifier, GraphClassifier)}


def write_exported(
    folder: Path, served: nn.Module, weights: dict[str, Any], guarantees: dict[str, Any], states: dict[str, bytes]
) -> None:
    """The old claims go first and the new ones come last, so none ever stands beside other weights."""
    ensemble = None
    network: Any = served
    if hasattr(served, "member_predictors"):
        require(network.members, "No shard is left, so there is no model to export.")
        ensemble = {"shards": list(map(int, network.members)), "repair": network.repair, "call": network.call}
        ensemble["plan"] = network.plan and asdict(network.plan)  # A poisoning vote hashes the served ids by it.
        ensemble["fixed_classes"] = network.fixed_classes
        network = next(iter(network.members.values()))
    arguments = None
    if type(network) in _STOCK.values() and network._stock:
        arguments = {name: value for name, value in network.hparams.items() if not name.startswith("_")}
    description = {"model": type(network).__name__, "arguments": arguments, "ensemble": ensemble}
    description["private_unit"] = (guarantees["privacy"] or {}).get("unit")
    files = {WEIGHTS: encode_tensors(weights), **states}
    folder.mkdir(parents=True, exist_ok=True)
    for name in (GUARANTEES, *listed_files(folder / SCHEMA), SCHEMA):
        (folder / name).unlink(missing_ok=True)
    for name, content in files.items():
        write_atomically(folder / name, content)
    digests = {"files": {name: file_digest(folder / name) for name in files}}
    write_json(folder / SCHEMA, {"format": FORMAT, **guarantees["data"], **description, **digests})
    write_json(folder / GUARANTEES, guarantees | digests)


def load_exported(
    folder: str | Path,
    module: nn.Module | None = None,
    logits_fn: LogitsFn | None = None,
    *,
    callbacks: Iterable[Any] = (),
    include_uncovered: bool = False,
) -> nn.Module:
    """Load an exported model, in eval mode. No code in the folder is run, and replaced or damaged weights are refused.

    Args:
        folder: What ``graphtrust export --out`` wrote.
        module: An untrained instance of your own module. A stock ``NodeClassifier`` or ``GraphClassifier`` needs none.
        logits_fn: How an ensemble gets the logits of ``module``, if not from its ``forward``.
        callbacks: Guarantees that serve from state of their own, such as a distilled certificate. Each gets its own.
        include_uncovered: Let a private model's steps and certificates read the nodes in a graph's ``train_mask``.
    """
    folder = Path(folder)
    schema = read_json(folder / SCHEMA, FORMAT)
    claims = read_json(folder / GUARANTEES, FORMAT) if (folder / GUARANTEES).exists() else {}
    for name, recorded in (*schema.get("files", {}).items(), *claims.get("files", {}).items()):
        require(
            (folder / name).is_file() and file_digest(folder / name) == recorded,
            f"{folder / name} is missing, damaged or replaced, so the export's claims would not hold. Export again.",
        )
    for callback in callbacks:
        name = callback.role + STATE_SUFFIX
        require(name in schema.get("files", {}), f"{folder} holds nothing for {type(callback).__name__} to serve from.")
        callback.load_served_state(decode_state((folder / name).read_bytes()))
    if module is None:
        require(schema["arguments"], f"This model is your own {schema['model']}. Pass an untrained one as module=.")
        module = _STOCK[schema["model"]](**schema["arguments"])
    weights = decode_tensors((folder / WEIGHTS).read_bytes())
    if schema["ensemble"] is None:
        served = clone(module)
    else:
        served = ensemble = ShardEnsemble(schema["ensemble"]["repair"], logits_fn, schema["ensemble"].get("call"))
        ensemble.plan = ShardPlan(**plan) if (plan := schema["ensemble"].get("plan")) else None
        ensemble.fixed_classes = schema["ensemble"].get("fixed_classes", False)
        members = {number: clone(module) for number in schema["ensemble"]["shards"]}
        ensemble.set_members(members, torch.empty_like(weights["log_priors"]))
    try:
        served.load_state_dict(weights)
    except RuntimeError as error:
        raise GraphTrustError(f"The weights in {folder} do not fit this module. {error}") from None
    if unit := schema.get("private_unit", (claims.get("privacy") or {}).get("unit")):
        mark_private(served)
    if not include_uncovered and unit == "node":
        withhold(served, TrainingNodes())
    allow_tracing(served)
    return served.eval()
