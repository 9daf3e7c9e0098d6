"""Training one shard with a Trainer of its own, so that the module's hooks and optimizer work as always."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchmetrics import Metric

from lightning_graphtrust.core import registry
from lightning_graphtrust.core.graph import Graph, stack
from lightning_graphtrust.core.graph.forms import with_form
from lightning_graphtrust.core.graph.generate import lookalike
from lightning_graphtrust.core.modules import clone, evaluating
from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.core.seeding import seeded
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.integration.inner_trainer import inner_trainer
from lightning_graphtrust.integration.packages import Callback, is_overridden
from lightning_graphtrust.integration.shards.loaders import shard_loader
from lightning_graphtrust.integration.shards.steering import steering_callbacks
from lightning_graphtrust.integration.trainers import optimizes_only
from lightning_graphtrust.models.scoring import Scorer
from lightning_graphtrust.privacy.accounting import Ledger
from lightning_graphtrust.privacy.dp_adam.mechanism import DPAdam
from lightning_graphtrust.unlearning.determinism import reproducibly
from lightning_graphtrust.unlearning.initialisation import initialise
from lightning_graphtrust.unlearning.inputs import Shard, validating_on_itself
from lightning_graphtrust.unlearning.store import Document
from lightning_graphtrust.unlearning.training import ShardTraining

_SMALLEST_BATCH = 8


class ShardLearner(ShardTraining):
    """Follows a recipe, the same at the first fit, at a request and in a verification."""

    def __init__(self, predictor: Predictor, recipe: Document, device_type: str) -> None:
        super().__init__(recipe)
        self.predictor, self.task, self.logits_fn = predictor, predictor.task, predictor.logits_fn
        self.mechanism = DPAdam(**recipe["privacy"]["mechanism"]) if recipe["privacy"] else None
        self.private = self.mechanism is not None
        self.initial_weights = None if recipe["reset"] else predictor.module.state_dict()
        self._device_type = device_type

    def privacy_result(self, entries: list[Document]) -> Any:
        """Shards are disjoint, so ε is the largest of theirs. Their steps are alike, so that is the longest's."""
        ledgers = (Ledger.from_list(entry["ledger"]) for entry in entries)
        longest = max(ledgers, key=lambda each: each.steps)
        return self.mechanism.result(longest, self.task.level, self.recipe["hetero"]) if self.mechanism else None

    def environment(self, hardware: bool = True) -> Document:
        found = super().environment() | {"device": self._device_type}
        if self._device_type != "cuda":
            found["hardware"] = torch.backends.cpu.get_cpu_capability()
        elif hardware:
            found["hardware"] = torch.cuda.get_device_name()
        return found

    def charge(self, ledger: list[Any]) -> list[Any] | None:
        assert self.mechanism is not None
        spent, z, steps = Ledger.from_list(ledger), self.recipe["privacy"]["z"], self.recipe["privacy"]["steps"]
        spent = spent.spend(z, self.mechanism.sample_rate, steps)
        return spent.to_list() if spent.epsilon(self.mechanism.delta) <= (self.mechanism.max_epsilon or 0) else None

    def train(self, shard: Shard, seed: int) -> Mapping[str, Tensor]:
        if self.private and shard.training.is_collection:  # An empty one must train too, so each gets two more.
            shard = Shard(stack([shard.training, lookalike(shard.training, [4, 5], self.task)]))
        return self.fit(shard, seed, self._guarantees())

    def embed(self, graph: Graph, seed: int) -> Tensor:
        module = self.member(self.train(Shard(graph), seed))
        with evaluating(module), torch.no_grad(), seeded(seed, torch.device("cpu")):
            return self.predictor.on(module)(graph)

    def untrained(self, seed: int) -> nn.Module:
        with seeded(seed, self._device):
            return self._fresh()

    def fit(self, shard: Shard, seed: int, callbacks: list[Callback], **changes: Any) -> Mapping[str, Tensor]:
        """The weights of a fresh copy of the module, trained with these callbacks and changes to its Trainer."""
        device, recipe = self._device, self.recipe
        training, validation = self._loaders(shard)
        with reproducibly(recipe["threads"], recipe["matmul_precision"], recipe["default_dtype"]), seeded(seed, device):
            module = self._fresh()
            if recipe.get("skips_a_draw"):
                torch.empty((), dtype=torch.int64).random_()
            vars(module)["configure_callbacks"] = list  # The outer Trainer has taken the module's callbacks.
            if isinstance(module, Scorer):  # The outer fit has checked the data, and a request is never refused.
                vars(module)["check_fit"] = list
            for stage in ("train", "val", "test", "predict"):  # A hook that asks for the data gets the shard.
                if is_overridden(name := f"{stage}_dataloader", module):
                    vars(module)[name] = lambda own=(stage == "val" and validation) or training: own
            callbacks = [_Alone(), *callbacks, *steering_callbacks(module, recipe["steering"])]
            settings = recipe["trainer"] | {"limit_val_batches": 1.0 if validation else 0} | changes
            try:
                with inner_trainer(module, device, callbacks, num_sanity_val_steps=0, **settings) as trainer:
                    trainer.fit(module, training, validation)
            except GraphTrustError:
                raise
            except Exception as error:
                raise GraphTrustError(
                    f"Training failed on a shard of {shard.training.num_nodes} nodes ({type(error).__name__}: {error})"
                    f". A shard trains alone on its batches, without {'validation metrics, ' * (not validation)}a "
                    "DataModule or your other callbacks."
                ) from error
        return module.state_dict()

    def member(self, weights: Mapping[str, Tensor]) -> nn.Module:
        module = clone(self.predictor.module)
        module.load_state_dict(weights)
        return module

    @property
    def _device(self) -> torch.device:
        """Under DDP, the strategy has made each process's own GPU the current one."""
        on_cuda = self._device_type == "cuda"
        return torch.device("cuda", torch.cuda.current_device()) if on_cuda else torch.device(self._device_type)

    def _fresh(self) -> Any:
        module = clone(self.predictor.module)
        if self.recipe["reset"]:
            initialise(module, self.recipe["constructed"])
        return module

    def _loaders(self, shard: Shard) -> tuple[DataLoader[Any], DataLoader[Any] | None]:
        uses, size = self.recipe["validation"], self.recipe["batch_size"]
        # With its share of the batch, a shard takes as many steps in an epoch as the whole data would.
        size = size and max(math.ceil(size / shard.among), min(size, _SMALLEST_BATCH))
        if not uses:
            return shard_loader(shard.training, "train", size), None
        validation = with_form(shard.validation or validating_on_itself(shard.training), uses["form"])
        training = shard_loader(validation if uses["inside"] else shard.training, "train", size)
        return training, shard_loader(validation, "val", size) if uses["loop"] else None

    def _guarantees(self) -> list[Callback]:
        callbacks: list[Callback] = []
        if nested := self.recipe["augmenter"]:
            callbacks.append(registry.entry(nested["role"]).load()(**nested["settings"]).training_only())
        if privacy := self.recipe["privacy"]:
            # The shard's ledger has been charged already.
            settings = privacy["mechanism"] | {"epsilon": None, "max_epsilon": None, "noise_multiplier": privacy["z"]}
            settings |= {"gradients": privacy["gradients"], "independent_weights": True, "logits_fn": self.logits_fn}
            callbacks.append(registry.entry("privacy").load()(**settings))
        return callbacks


class _Alone(Callback):
    """A shard's module shares nothing with the template, or with the other ranks' shards."""

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        require(
            optimizes_only(trainer, pl_module),
            "configure_optimizers returns an optimizer that was built beforehand, so it would not train a shard's copy "
            "of the module. Build it there, from self.parameters().",
        )

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any) -> None:
        if trainer.current_epoch == 0:  # Late, since the module's hooks may create metrics.
            for metric in (layer for layer in pl_module.modules() if isinstance(layer, Metric)):
                metric.distributed_available_fn = bool  # It gives False, so the metric waits for no other rank.
