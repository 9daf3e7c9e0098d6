"""One fit of the unlearning tables. Each is kept in runs/unlearning, so that an interrupted table goes on."""

import hashlib
import json
import sys
import time
from functools import lru_cache
from typing import Any

import torch
import yaml
from torch import Tensor

from benchmarks.common import DOCS, bare_trainer
from lightning_graphtrust import NodeClassifier, data
from lightning_graphtrust.callbacks import ShardedUnlearning
from lightning_graphtrust.core.graph import Graph, from_data
from lightning_graphtrust.core.metrics import of_classes
from lightning_graphtrust.data import GraphDataModule
from lightning_graphtrust.integration.trainers import quiet_lightning
from lightning_graphtrust.unlearning.aggregation import log_prior
from lightning_graphtrust.unlearning.repair import repaired

CACHE = DOCS.parent / "runs" / "unlearning"
Method = tuple[str, str, str] | None  # A partition, a repair and an aggregation; or no shards.


def config(name: str) -> dict[str, Any]:
    return dict(yaml.safe_load((DOCS.parent / "configs" / "papers" / f"unlearning_{name}.yaml").read_bytes()))


@lru_cache(maxsize=1)
def datamodule(name: str, seed: int = 0) -> GraphDataModule:
    settings = config(name)["data"]
    return getattr(data, settings["class_path"].rpartition(".")[2])(**settings["init_args"], split_seed=seed)


def fitted(name: str, arch: str, method: Method, seed: int, epochs: int) -> tuple[NodeClassifier, Any]:
    torch.manual_seed(seed)
    module = NodeClassifier(**config(name)["model"] | {"arch": arch})
    callbacks = [ShardedUnlearning(None, 20, *method, seed)] if method else []
    with quiet_lightning():
        bare_trainer(*callbacks, max_epochs=epochs).fit(module, datamodule(name, seed))
    return module, next(iter(callbacks), None)


def cell(name: str, arch: str, method: Method, seed: int = 0, epochs: int | None = None) -> dict[str, Any]:
    """Test scores by aggregation: ``own`` is the method's, and ``mean`` and ``prior`` combine the same shards."""
    epochs = epochs or config(name)["trainer"]["max_epochs"]
    key = json.dumps([config(name)["data"], config(name)["model"], arch, method, seed, epochs], sort_keys=True)
    path = CACHE / f"{name}-{arch}-{hashlib.sha256(key.encode()).hexdigest()[:12]}.json"
    if not path.exists():
        start = time.process_time()
        module, sharded = fitted(name, arch, method, seed, epochs)
        graph = from_data(datamodule(name, seed).graph)
        with torch.no_grad():
            outputs = _outputs(sharded, graph) if sharded else {"own": module.eval().graph_logits(graph)}
        test = graph.mask("test_mask") & (graph.labels >= 0)
        figures: dict[str, Any] = {
            kind: {score: float(value) for score, value in of_classes(output[test], graph.labels[test]).items()}
            for kind, output in outputs.items()
        }
        if sharded:
            figures |= {score: getattr(sharded.result, score) for score in ("balance", "fairness", "edges_kept")}
        CACHE.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(figures))
        accuracy, spent = figures["own"]["accuracy"], time.process_time() - start
        print(f"{name} {arch} {method} seed {seed}: {accuracy:.3f} in {spent:.0f} s", file=sys.stderr, flush=True)
    return dict(json.loads(path.read_text()))


def _outputs(sharded: ShardedUnlearning, graph: Graph) -> dict[str, Tensor]:
    ensemble, shards = sharded.ensemble, sharded._served.catch_up()["shards"]
    served = repaired(graph, ensemble.repair)
    logits = [member.graph_logits(served) for member in ensemble.members.values()]
    priors = torch.stack([log_prior(shards[int(n)]["class_counts"], logits[0].size(1)) for n in ensemble.members])
    with ensemble.frozen(graph):
        own = ensemble.combine(logits)
    corrected = (each - prior for each, prior in zip(logits, priors, strict=True))
    return {"own": own, "mean": ensemble.task.mean(logits), "prior": ensemble.task.mean(corrected)}
