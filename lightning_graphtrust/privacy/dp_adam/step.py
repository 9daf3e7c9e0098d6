"""One private step, from the secret draw to the clipped sum."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn

from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.privacy.dp_adam.clipping import Gradients
from lightning_graphtrust.privacy.dp_adam.cut import Augment, Loss
from lightning_graphtrust.privacy.dp_adam.loop import clipped_sum_by_loop
from lightning_graphtrust.privacy.dp_adam.mechanism import DPAdam
from lightning_graphtrust.privacy.dp_adam.population import Population
from lightning_graphtrust.privacy.dp_adam.single_pass import SinglePass
from lightning_graphtrust.privacy.dp_adam.splitting import draw_share
from lightning_graphtrust.privacy.randomness import secret_generators


class PrivateStep:
    """Run the module's forward and backward pass on :attr:`batch`, then ask for the sum, then :meth:`close`.

    Until it is closed, the global random generators are secret. With several ranks, each holds its own subgraphs.

    Args:
        loss: The module's loss on a batch, for the loop.
        augment: Training noise, applied after the cut.
    """

    def __init__(
        self,
        module: nn.Module,
        parameters: list[nn.Parameter],
        population: Population,
        mechanism: DPAdam,
        loss: Loss,
        single_pass: bool,
        augment: Augment | None,
        ranks: Ranks,
    ) -> None:
        self._mechanism = mechanism
        self._loss = loss
        self._recording: SinglePass | None = None
        with ExitStack() as undo:
            undo.enter_context(secret_generators(population.device))
            undo.enter_context(_without_gradient_hooks(parameters))
            if "torch._dynamo" in sys.modules:  # Compiled code would keep the hooks and parameters of an earlier step.
                undo.enter_context(torch.compiler.set_stance("force_eager"))
            drawn = draw_share(population.size, mechanism.num_splits, mechanism.sample_rate, ranks, augment is not None)
            cut = population.cut(drawn)
            if augment is not None and cut.count:
                cut = cut.augmented(augment)
            self._cut = cut
            # Few modules survive an empty batch. A stand-in goes through the motions, and its gradient is ignored.
            self.batch = (cut if cut.count else population.made_up([2])).batch()
            if single_pass and cut.count:
                self._recording = undo.enter_context(SinglePass(module, parameters, cut, self.batch))
            self._undo = undo.pop_all()

    def end_pass(self) -> None:
        """After the backward pass, the module has its own parameters again."""
        if self._recording is not None:
            self._recording.stop()

    def clipped_sum(self, parameters: list[nn.Parameter]) -> Gradients:
        clip_norm, reduction = self._mechanism.clip_norm, self._mechanism.loss_reduction
        self.end_pass()
        if self._recording is not None and not self._recording.obstacle and self._recording.looks_ordinary():
            return self._recording.clipped_sum(clip_norm, self._cut.loss_scale(reduction))
        return clipped_sum_by_loop(self._loss, self._cut, parameters, clip_norm, reduction)

    def close(self) -> None:
        self._undo.close()


@contextmanager
def _without_gradient_hooks(parameters: list[nn.Parameter]) -> Iterator[None]:
    """Hooks on parameters, such as those of ``wandb.watch``, would be shown gradients without noise."""
    tables = [table for p in parameters for table in (p._backward_hooks, p._post_accumulate_grad_hooks) if table]
    saved = [dict(table) for table in tables]
    for table in tables:
        table.clear()
    try:
        yield
    finally:
        for table, hooks in zip(tables, saved, strict=True):
            table.update(hooks)
