"""Starting a Trainer's processes, and getting results back from those that ``ddp_spawn`` starts."""

import atexit
import inspect
import os
import pickle
import tempfile
import traceback
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from lightning.pytorch import Trainer
from lightning.pytorch.strategies import Strategy
from torch import distributed
from torch.multiprocessing.spawn import ProcessRaisedException

from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.errors import GraphTrustError
from lightning_graphtrust.integration.packages import is_a

T = TypeVar("T")

# The callbacks of this process, by a token that their copies in spawned processes share.
ORIGINALS: WeakValueDictionary[str, Any] = WeakValueDictionary()


def spawns(trainer: Trainer) -> bool:
    """Whether the Trainer works in child processes on copies, as under ``ddp_spawn`` and ``ddp_fork``."""
    return is_a(trainer.strategy.launcher, "strategies.launchers._MultiProcessingLauncher")


def on_ranks(trainer: Trainer, function: Callable[[Ranks], T]) -> T:
    """Run ``function`` in each of the Trainer's processes, started by its own strategy. Returns this node's result."""
    strategy = trainer.strategy
    if strategy.launcher is None:
        return _joined(strategy, function)
    if not spawns(trainer):
        return cast(T, strategy.launcher.launch(_joined, strategy, function))
    try:
        return cast(T, strategy.launcher.launch(_spawned, strategy, function))
    except ProcessRaisedException as error:  # It holds only the text of the worker's traceback.
        _, refused, message = str(error).rpartition(f"\n{GraphTrustError.__module__}.{GraphTrustError.__name__}: ")
        if refused:
            raise GraphTrustError(message.strip()) from error
        raise


def stay_in_process(trainer: Trainer) -> None:
    """For a Trainer made inside :func:`on_ranks`, whose processes are running already."""
    trainer.strategy._launcher = None


def send_home(trainer: Trainer, token: str, outcome: Callable[[], Any]) -> None:
    """When this spawned process ends, hand ``outcome()`` to the original callback's ``adopt`` in the main process.

    Lightning sends back only weights and metrics, and has no hook in the main process.
    """
    launcher: Any = trainer.strategy.launcher
    collect = launcher.get_extra_results
    launcher.get_extra_results = lambda trainer: collect(trainer) | {token: _Parcel(outcome(), partial(_adopt, token))}


def send_results_by_file(trainer: Trainer) -> None:
    """Let a spawned ``predict`` return more than a pipe holds."""
    launcher: Any = trainer.strategy.launcher
    if "_collect_rank_zero_results" not in vars(launcher):
        collect = launcher._collect_rank_zero_results
        launcher._collect_rank_zero_results = lambda trainer, results: collect(trainer, _Parcel(results))


@cache
def close_group_at_exit() -> None:
    """Lightning does so only for NCCL. The threads of a gloo group that outlives Python abort the process."""
    atexit.register(_close_group)


def _close_group() -> None:
    if distributed.is_available() and distributed.is_initialized():
        # In torch 2.6 a group waits for gloo's threads while it holds the GIL, which they may need. A backend that
        # outlives its group releases the GIL first.
        group: Any = distributed.group.WORLD
        backends = [group._get_backend(device) for device in group._device_types]
        del group
        distributed.destroy_process_group()
        backends.clear()


def _joined(strategy: Strategy, function: Callable[[Ranks], T]) -> T:
    strategy.setup_environment()
    close_group_at_exit()
    return function(Ranks(strategy.global_rank, getattr(strategy, "world_size", 1)))  # type: ignore[attr-defined]


def _spawned(strategy: Strategy, function: Callable[[Ranks], Any]) -> Any:
    try:
        return _Parcel(_joined(strategy, function))
    except GraphTrustError as error:  # The main process knows a refusal by this class's name, and not a subclass's.
        raise GraphTrustError(str(error)) from error


class _Parcel:
    """Unpickles to its content, which travels in a private file that is deleted on arrival.

    The main process reads its queue only after the workers have ended, so anything larger than a pipe would hang it.
    """

    def __init__(self, content: Any, receive: Callable[[Any], Any] | None = None) -> None:
        self._content = content
        self._receive = receive

    def __reduce__(self) -> tuple[Any, ...]:
        descriptor, name = tempfile.mkstemp(prefix="graphtrust-")
        with os.fdopen(descriptor, "wb") as file:
            pickle.dump(self._content, file)
        return _unpack, (name, self._receive)


def _unpack(name: str, receive: Callable[[Any], Any] | None) -> Any:
    try:
        content = pickle.loads(Path(name).read_bytes())
    finally:
        Path(name).unlink()
    return receive(content) if receive else content


def _adopt(token: str, outcome: Any) -> None:
    if outcome is not None and (callback := ORIGINALS.get(token)):
        # This runs while the launcher unpickles the results. Only the launcher's frame knows which Trainer waits.
        holders: Any = (frame.f_locals.get("trainer") for frame, _ in traceback.walk_stack(inspect.currentframe()))
        callback.adopt(outcome, next(each for each in holders if is_a(each, "Trainer")).lightning_module)
