"""The LightningCLI that turns flags and YAML into a model, data and callbacks."""

import inspect
import pkgutil
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal, NoReturn

from jsonargparse import Namespace, set_dumper
from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint, ProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import Logger
from typing_extensions import override

from lightning_graphtrust.cli.checkpoints import monitoring_checkpoint, read_checkpoint
from lightning_graphtrust.cli.configs import dump_yaml, resolve_configs, sections_with
from lightning_graphtrust.cli.optimizers import add_optimizer_flags, use_optimizer
from lightning_graphtrust.cli.terminal import EpochProgress
from lightning_graphtrust.core import registry
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.core.source import read_source
from lightning_graphtrust.data import GraphDataModule
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.integration.processes import stay_in_process
from lightning_graphtrust.integration.trainers import planned_steps
from lightning_graphtrust.models import NodeClassifier
from lightning_graphtrust.models.architectures import ARCHITECTURES
from lightning_graphtrust.models.scoring import Scorer
from lightning_graphtrust.models.settings import read_sizes

_INVOCATION = ("run_dir", "overwrite", "ckpt_path", "include_uncovered", "config")  # Left out of the saved config.
_FROM_DATA = ("in_channels", "num_classes", "degree_features", "label_columns")
_DEFAULT_EPOCHS = 100
_OTHER_PACKAGE = (
    " The command line runs lightning.pytorch: import that in place of pytorch_lightning, or add the callbacks to your "
    "own Trainer."
)
_SEE_HELP = " See `graphtrust fit --help`."  # Nested parsers pass an error through here more than once.


def _condensed(message: str) -> str:
    """jsonargparse explains why a value fits none of the types of a union. Keep the reasons, on one line."""
    noise = (
        "Does not validate",
        "Subtypes:",
        "Errors:",
        "Expected a <class 'NoneType'>",
        "Given value",
        "Expected a path",
    )
    lines = (line.strip().removeprefix("- ") for line in message.splitlines())
    return " ".join(dict.fromkeys(line for line in lines if line and not line.startswith(noise))).rstrip(".") + "."


def _differs(settings: Namespace, kind: type, ignored: Collection[str]) -> bool:
    """Whether any of a class's arguments is set to something else than its default."""
    parameters = inspect.signature(kind).parameters
    return any(settings.get(name) != each.default for name, each in parameters.items() if name not in ignored)


class _Parser(LightningArgumentParser):
    @override
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        message = _condensed(message).removesuffix(_SEE_HELP)
        if "subclass of Lightning" in message and "pytorch_lightning" in sys.modules and _OTHER_PACKAGE not in message:
            message += _OTHER_PACKAGE
        raise GraphTrustError(message + _SEE_HELP) from ex


class GraphTrustCLI(LightningCLI):
    """Parses and instantiates, and leaves running to the commands.

    Attributes:
        guarantees: The callbacks that are switched on, by key, wherever they were given.
    """

    def __init__(self, arguments: list[str]) -> None:
        set_dumper("yaml", dump_yaml)  # For all parsers, since each nested class is dumped and read back by its own.
        super().__init__(
            LightningModule,
            LightningDataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            save_config_callback=None,
            seed_everything_default=0,
            trainer_defaults={"devices": 1, "num_sanity_val_steps": 0, "enable_model_summary": False},
            parser_class=_Parser,
            parser_kwargs={
                "prog": "graphtrust fit",
                "description": "Train, test, certify and report.",
                "allow_abbrev": False,  # The configs and devices are read from the flags beforehand.
            },
            auto_configure_optimizers=False,
            args=resolve_configs(arguments),
            run=False,
        )

    @override
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--run_dir", type=str | None, help="Where the run is written. By default, runs/N.")
        parser.add_argument("--overwrite", action="store_true", help="Replace the run in run_dir.")
        parser.add_argument("--ckpt_path", type=str | None, help="A checkpoint to resume from.")
        parser.add_argument(
            "--include_uncovered",
            action="store_true",
            help="Under privacy, test, certify and predict with the training nodes, and send W&B all figures. ε does "
            "not cover those results.",
        )
        parser.add_argument(
            "--keep",
            type=Literal["last", "best"],
            default="last",
            help="The weights that the run tests and serves. best goes by your ModelCheckpoint's monitor, or else by "
            "val_accuracy for a stock model and val_loss for your own.",
        )
        add_optimizer_flags(parser)
        for entry in registry.entries():
            flag = f"--{entry.key}"
            parser.add_argument(
                flag, type=entry.load() | None, help=f"{entry.title}: off until one of {flag}.* is set."
            )
        parser.set_defaults(
            {
                "model": {"class_path": "lightning_graphtrust.models.NodeClassifier"},
                "data": {"class_path": "lightning_graphtrust.data.SyntheticDataModule"},
            }
        )

    @override
    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.config = parser.parse_args(args)
        if self.config.data.class_path.endswith(".GraphCollectionDataModule"):
            require(
                not self.config.model.class_path.endswith(".NodeClassifier"),
                "GraphCollectionDataModule labels whole graphs, and NodeClassifier nodes. Add --model GraphClassifier.",
            )
        seed = self.config.seed_everything
        require(0 <= seed < 2**32, f"--seed_everything must lie between 0 and 2^32 - 1, not {seed}.")

    @override
    def instantiate_classes(self) -> None:
        trainer = self.config.trainer
        if trainer.max_epochs is None and trainer.max_steps == -1:
            trainer.max_epochs = _DEFAULT_EPOCHS
        self._default_architecture()
        datamodule = self._fill_sizes()
        self.config_init = self._instantiate(self.config)
        self.model = self.config_init.model
        use_optimizer(self.model, *(self._choice(key) for key in ("optimizer", "lr_scheduler")))
        self.datamodule = datamodule or self.config_init.data
        listed = self.config_init.trainer.callbacks or []
        self._callbacks = [*(listed if isinstance(listed, list) else [listed])]
        keys = registry.keys()
        self._callbacks += [self.config_init[key] for key in keys if self.config_init[key]]
        self.guarantees: dict[str, Any] = {
            key: each for key in keys for each in self._callbacks if getattr(each, "role", None) == key
        }
        self.privacy = next(iter(self.of_kind("privacy").values()), None)
        self.unlearning: Any = next(iter(self.of_kind("unlearning").values()), None)
        self.include_uncovered = self.config.include_uncovered or getattr(self.privacy, "include_uncovered", False)
        if self.privacy:
            self.privacy.include_uncovered = self.include_uncovered
        if "privacy" in self.guarantees and isinstance(self.model, NodeClassifier) and self.model.net is not None:
            self.model.suit_privacy(planned_steps(trainer, "DifferentialPrivacy"), rebuild=True)
        for name in ("logits_fn", "task"):  # One serves all guarantees, but later commands use them one at a time.
            shared = next(filter(None, (getattr(each, name) for each in self.guarantees.values())), None)
            for guarantee in self.guarantees.values():
                setattr(guarantee, name, getattr(guarantee, name) or shared)
        self.logits_fn = next((each.logits_fn for each in self.guarantees.values()), None)

    def parse(self, arguments: list[str]) -> Namespace:
        """Another config, read as this one was, with nothing instantiated."""
        return self.parser.parse_args(resolve_configs(arguments))

    def of_kind(self, kind: registry.Kind) -> dict[str, Any]:
        return {key: callback for key, callback in self.guarantees.items() if registry.entry(key).kind == kind}

    def protect_records(self, datamodule: Any) -> None:
        """Before the data is read: its columns must not depend on the rows, nor its classes on private ones."""
        is_protected = any(self.config[key] for key in (*registry.keys("privacy"), *registry.keys("unlearning")))
        if is_protected and hasattr(datamodule, "keep_constant_columns"):
            datamodule.keep_constant_columns()
        if self.config.privacy and hasattr(datamodule, "hide_training_classes"):
            datamodule.hide_training_classes()

    def fitting_trainer(self, root: str, default_logger: Logger, scratch: str) -> Trainer:
        """``scratch`` takes the checkpoints among which ``--keep best`` chooses."""
        settings = self.config_init.trainer
        logger = default_logger if settings.logger in (None, True) else settings.logger
        callbacks = list(self._callbacks)
        if self.config.keep == "best" and not monitoring_checkpoint(callbacks):
            require(settings.enable_checkpointing is not False, "--keep best needs --trainer.enable_checkpointing.")
            monitor, mode = ("val_accuracy", "max") if isinstance(self.model, Scorer) else ("val_loss", "min")
            callbacks.append(ModelCheckpoint(scratch, monitor=monitor, mode=mode))
        return self._trainer(callbacks, logger=logger, default_root_dir=settings.default_root_dir or root)

    def scoring_trainer(self, guarantees: list[Callback], **overrides: Any) -> Trainer:
        """For a finished run, with ``guarantees`` in place of the configured ones."""
        roles = (*self.guarantees, "report")
        others = [callback for callback in self._callbacks if getattr(callback, "role", None) not in roles]
        return self._trainer([*others, *guarantees], **overrides)

    def build_data(self, config: Namespace) -> Any:
        """The DataModule of a parsed config."""
        return self._instantiate(Namespace(data=config.data)).data

    def settle_model(self) -> None:
        """After the fit, put in the config what the stock classifier has chosen for itself."""
        settings = self.config.model.get("init_args", Namespace())
        for name, value in settings.items() if isinstance(self.model, NodeClassifier) else ():
            if name in self.model.hparams and (value is None or name in ("arch", "degree_features")):
                settings[name] = self.model.hparams[name]

    def saved_config(self) -> str:
        config = self.config.clone()
        for key in _INVOCATION:
            config.pop(key, None)
        for settings in sections_with("source_is_corrected", config):  # It vouches for no later correction.
            settings.source_is_corrected = False
        return str(self.parser.dump(config, skip_none=False, skip_validation=True))

    def _trainer(self, callbacks: list[Callback], **overrides: Any) -> Trainer:
        settings = self.config_init.trainer.as_dict() | overrides
        if settings["enable_progress_bar"] is not False and not any(isinstance(c, ProgressBar) for c in callbacks):
            callbacks = [*callbacks, EpochProgress()]
        if settings["enable_checkpointing"] is None:  # The run saves its final weights itself.
            settings["enable_checkpointing"] = any(isinstance(callback, Checkpoint) for callback in callbacks)
        try:
            trainer = Trainer(**settings | {"callbacks": list(callbacks)})
        except (ValueError, TypeError, RuntimeError) as error:
            raise GraphTrustError(f"The Trainer refused its settings: {error}") from error
        if Ranks.current().size > 1:
            stay_in_process(trainer)
        return trainer

    def _default_architecture(self) -> None:
        """Tables get ``auto``, unless other flags speak of a network or of shards. Privacy has its own default."""
        config, settings = self.config, self.config.model.get("init_args", Namespace())
        if pkgutil.resolve_name(config.model.class_path) is not NodeClassifier or settings.get("arch"):
            return
        if config.ckpt_path:
            settings.arch = read_checkpoint(Path(config.ckpt_path)).get("hyper_parameters", {}).get("arch")
            return
        shards = config.unlearning and config.unlearning.init_args
        is_chosen = (
            _differs(settings, NodeClassifier, ignored=(*_FROM_DATA, "class_weights"))
            or (shards and (shards.partition, shards.repair, shards.aggregate) != ("hash", "self_loop", "prior"))
            or any(config.get(key) for key in ("optimizer", "lr_scheduler", "privacy"))
        )
        if config.data.class_path.endswith(".TableDataModule") and not is_chosen:
            settings.arch = "auto"

    def _fill_sizes(self) -> LightningDataModule | None:
        """Fill the model's unset sizes from the data, in the config, so that they are saved. Returns the data."""
        arguments = self.config.model.get("init_args", Namespace())
        unset = [name for name in _FROM_DATA if name in arguments and arguments[name] is None]
        if not {"in_channels", "num_classes"} & set(unset):
            return None
        datamodule = self.build_data(self.config)
        vars(self).pop("config_dump", None)  # LightningCLI has just cached the config, which is about to change.
        self.protect_records(datamodule)
        if not isinstance(datamodule, GraphDataModule):
            datamodule.prepare_data()
            datamodule.setup("fit")
        sizes = read_sizes(datamodule, lambda: read_source(datamodule.train_dataloader()))
        sizes["label_columns"] = getattr(datamodule, "label_columns", None)
        architecture = ARCHITECTURES.get(arguments.get("arch"))
        if (
            (architecture and not architecture.degree_features)
            or arguments.get("net")
            or arguments.get("arch") == "auto"
        ):
            sizes.pop("degree_features", None)
        arguments.update(Namespace(**{name: sizes[name] for name in unset if name in sizes}))
        return datamodule

    def _choice(self, key: str) -> dict[str, Any] | None:
        return self.config[key].as_dict() if self.config.get(key) else None

    def _instantiate(self, config: Namespace) -> Any:
        try:
            return self.parser.instantiate_classes(config)
        except (ValueError, TypeError) as error:  # A constructor refused its arguments.
            raise GraphTrustError(_condensed(str(error))) from error
