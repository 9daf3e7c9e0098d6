"""From the user's module to a learner: at the first fit, and again whenever a store is opened."""

import ast

import torch
from lightning.pytorch import LightningModule
from torch import nn

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.forms import form_of
from lightning_graphtrust.core.graph.generate import lookalike
from lightning_graphtrust.core.hashing import digest
from lightning_graphtrust.core.modules import clone, evaluating, refuse_hidden_graph
from lightning_graphtrust.core.predictor import LogitsFn, Predictor
from lightning_graphtrust.core.seeding import seeded
from lightning_graphtrust.core.task import Task
from lightning_graphtrust.errors import GraphTrustError, require, warn
from lightning_graphtrust.integration.job import Job
from lightning_graphtrust.integration.shards.graphs import graph_to_store
from lightning_graphtrust.integration.shards.learner import ShardLearner
from lightning_graphtrust.integration.shards.rehearsal import rehearse
from lightning_graphtrust.integration.shards.steering import NO_STEERING, read_steering
from lightning_graphtrust.integration.template_guard import unmark_template
from lightning_graphtrust.integration.trainers import planned_steps
from lightning_graphtrust.models import GraphClassifier, NodeClassifier
from lightning_graphtrust.models.defaults import PLAIN
from lightning_graphtrust.models.scoring import Scorer
from lightning_graphtrust.models.settings import has_fixed_classes
from lightning_graphtrust.privacy.accounting import Ledger
from lightning_graphtrust.privacy.dp_adam.batch_norm import replace_batch_norms
from lightning_graphtrust.unlearning import codec
from lightning_graphtrust.unlearning.determinism import numerics
from lightning_graphtrust.unlearning.initialisation import find_constructed, tensors_of
from lightning_graphtrust.unlearning.learner import Blueprint
from lightning_graphtrust.unlearning.shards import ShardPlan
from lightning_graphtrust.unlearning.store import Document
from lightning_graphtrust.unlearning.template import check_drawn_alike, check_same, check_untrained, describe

_SAME_NODES = "every shard would learn from the same nodes"
# Precisions under which the Trainer of the first fit converted the module.
_TRUE_PRECISIONS = {"64-true": torch.float64, "bf16-true": torch.bfloat16, "16-true": torch.float16}


def prepare_shards(job: Job, plan: ShardPlan, threads: int, reset: bool) -> tuple[Graph, ShardPlan, ShardLearner]:
    """The graph to store, the plan as it will be followed, and the learner, once the module has passed its trials."""
    module, private, graph = job.module, job.find("privacy") is not None, graph_to_store(job)
    refuse_hidden_graph(module, graph.num_nodes, _SAME_NODES)
    predictor = job.predictor  # First, since it gives lazy layers their shapes.
    predictor = predictor.on(_template_of(module))
    require(private or predictor.task.labelled(graph, "train", partly=True).any(), "train_mask holds no labelled node.")
    recipe = _write_recipe(job, predictor, threads, reset)
    if reset:
        trained = any(parameter.grad is not None for parameter in module.parameters())
        check_untrained(predictor.module, recipe["constructed"], trained)
        check_drawn_alike(predictor.module, recipe["constructed"])
    learner = ShardLearner(predictor, recipe, recipe["device"])
    state = _state_of(module)
    plain_loss = not private and rehearse(job, learner, job.source().graph.to("cpu"))  # Privacy has a probe of its own.
    require(
        _state_of(module) == state,
        "Training a copy of the module has changed the module itself, so the shards would share that state. Let its "
        "methods and hooks reach it through `self`, not through a global variable or a helper that keeps it.",
    )
    if recipe["validation"]:
        graph = graph_to_store(job, validates=True)
    return graph, plan.suited(predictor.task, corrects_prior=plain_loss), learner


def restore_shards(blueprint: Blueprint, module: LightningModule, logits_fn: LogitsFn | None) -> ShardLearner:
    """The learner of a stored fit, around a new instance of its module."""
    recipe, like = _upgraded(blueprint.recipe), codec.decode_graph(blueprint.schema)
    if recipe.get("replace_batch_norm"):
        replace_batch_norms(module)
    if isinstance(module, NodeClassifier | GraphClassifier):
        settings, sizes = recipe["module"]["settings"], (like.x.size(-1), recipe["predictor"]["task"]["num_outputs"])
        columns = [int(settings["hparams.label_columns"])] if "hparams.label_columns" in settings else []
        if isinstance(module, NodeClassifier):
            module.settle({name: ast.literal_eval(settings[f"hparams.{name}"]) for name in PLAIN})
        module.build(*sizes, settings.get("hparams.degree_features") == repr(True), *columns)
    elif module.state_dict().keys() != recipe["module"]["shapes"].keys():
        _build_in_hooks(module)
    if dtype := _TRUE_PRECISIONS.get(recipe["trainer"]["precision"]):
        module.to(dtype)
    if isinstance(module, Scorer):
        module.private = bool(recipe["privacy"])
    refuse_hidden_graph(module, None, _SAME_NODES)
    template = _template_of(module)
    predictor = Predictor.from_dict(template, recipe["predictor"], logits_fn)
    with seeded(0, torch.device("cpu")), evaluating(template), torch.no_grad():
        predictor(lookalike(like, [6, 5], predictor.task))  # It gives lazy layers their shapes.
    check_same(template, recipe["module"])
    if blueprint.initial_weights:
        template.load_state_dict(codec.decode_tensors(blueprint.initial_weights))
    if recipe["reset"]:
        check_untrained(template, recipe["constructed"])
    usable = recipe["device"] == "cpu" or torch.get_device_module(recipe["device"]).is_available()
    learner = ShardLearner(predictor, recipe, recipe["device"] if usable else "cpu")
    # Asking CUDA for its device's name would start it, after which a Trainer could no longer fork.
    if not learner.private and (now := learner.environment(hardware=False)).items() - blueprint.environment.items():
        warn(
            f"The store was fitted on {blueprint.environment}, and this is {now}. Requests still retrain from scratch, "
            "but verify may no longer find equal bits."
        )
    return learner


def _write_recipe(job: Job, predictor: Predictor, threads: int, reset: bool) -> Document:
    """Everything about the outer Trainer and its callbacks that shapes a shard's weights, as JSON values."""
    trainer, source, privacy = job.trainer, job.source(), job.find("privacy")
    steering = NO_STEERING if privacy else read_steering(trainer)
    steps = 0 if steering["stop"] else planned_steps(trainer, "ShardedUnlearning")
    inherited = ["max_epochs", "max_steps", "precision", "gradient_clip_val", "gradient_clip_algorithm"]
    in_batches = source.level == "graph" and not privacy
    inherited += ["min_epochs", "min_steps", "check_val_every_n_epoch"] * (not privacy)
    inherited += ["accumulate_grad_batches"] * in_batches
    recipe: Document = {
        "module": describe(predictor.module),
        "predictor": predictor.to_dict(),
        "unit": "graph" if source.level == "graph" else "node",
        "fixed_classes": has_fixed_classes(job.module, job.datamodule),
        "hetero": form_of(source.graph).get("labelled"),  # The labelled type of node, if there are types.
        "batch_size": getattr(source.loader, "batch_size", None) if in_batches else None,
        "steering": steering,
        "validation": None,  # The rehearsal decides.
        "reset": reset,
        "constructed": find_constructed(predictor.module) if reset else [],
        "threads": threads,
        "device": trainer.strategy.root_device.type,
        **numerics(),
        "trainer": {name: getattr(value := getattr(trainer, name), "value", value) for name in inherited},
        "privacy": None,
        "replace_batch_norm": bool(privacy and privacy.replace_batch_norm),
        "augmenter": None,
        "cached_files": list(getattr(job.datamodule, "cached_files", ())),
    }
    for each in job.augmenters():
        recipe["augmenter"] = {"role": each.role, "settings": each.certifier.training_settings()}
    if privacy:
        mechanism = privacy.mechanism
        z = mechanism.noise_for(steps)
        require(
            mechanism.affordable(Ledger(), z, steps) == steps,
            f"One fit of {steps} steps would already pass max_epsilon. Raise it or the noise, or train for less.",
        )
        recipe["privacy"] = {"mechanism": mechanism.settings(), "z": z, "steps": steps, "gradients": privacy.gradients}
    return recipe


def _upgraded(recipe: Document) -> Document:
    """Format 1 knew only classes of nodes, and one cached file."""
    if "predictor" in recipe:
        return recipe
    return recipe | {
        "predictor": Predictor(nn.Module(), Task("node", "multiclass", recipe["num_classes"])).to_dict(),
        "hetero": None,
        "batch_size": None,
        "steering": NO_STEERING,
        "validation": None,
        "constructed": [],
        "default_dtype": "float32",
        "skips_a_draw": bool(recipe["augmenter"]),  # Its certificate opened the loader once more.
        "cached_files": ["pokec/features.safetensors"] * bool(recipe.get("feature_cache")),
    }


def _template_of(module: LightningModule) -> LightningModule:
    template = clone(module).cpu().train()
    unmark_template(template)
    return template


def _state_of(module: LightningModule) -> str:
    return digest({name: t for name, t in tensors_of(module).items() if not nn.parameter.is_lazy(t)})


def _build_in_hooks(module: LightningModule) -> None:
    try:
        module.setup("fit")
        module.configure_model()
    except Exception as error:
        raise GraphTrustError(
            f"The module lacks layers that the store has, and its setup failed without a Trainer ({error}). "
            "Build the layers before opening the store."
        ) from error
