"""One private step, from the secret draw to the clipped sum."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from torch import nn

from lightning_graphtrust.graph import Graph
from lightning_graphtrust.graph.generate import lookalike
from lightning_graphtrust.privacy.clipping import Gradients
from lightning_graphtrust.privacy.loop import Loss, clipped_sum_by_loop, loss_scale
from lightning_graphtrust.privacy.mechanism import Mechanism
from lightning_graphtrust.privacy.randomness import secret_generators
from lightning_graphtrust.privacy.single_pass import SinglePass
from lightning_graphtrust.privacy.splitting import draw_cut


class PrivateStep:
    """Run the module's forward and backward pass on :attr:`graph`, then ask for the sum, then :meth:`close`.

    Until it is closed, the global random generators are secret.

    Args:
        units: The labelled training nodes and the edges among them.
        loss: The module's loss on a graph, for the loop.
        augment: Training noise, applied after the cut.
    """

    def __init__(
        self,
        module: nn.Module,
        parameters: list[nn.Parameter],
        units: Graph,
        mechanism: Mechanism,
        loss: Loss,
        single_pass: bool,
        augment: Callable[[Graph], Graph] | None = None,
    ) -> None:
        self._mechanism = mechanism
        self._loss = loss
        self._recording: SinglePass | None = None
        with ExitStack() as undo:
            undo.enter_context(secret_generators(units.x.device))
            cut = draw_cut(units, mechanism.num_splits, mechanism.sample_rate)
            if augment is not None:
                cut = replace(cut, graph=augment(cut.graph).within(cut.subgraph))
            self._cut = cut
            # Few modules survive an empty batch. A stand-in goes through the motions, and its gradient is ignored.
            self.graph = cut.graph.copy() if cut.count else lookalike(units, [2], num_classes=2)
            if single_pass and cut.count:
                self._recording = undo.enter_context(SinglePass(module, parameters, cut))
            self._undo = undo.pop_all()

    def clipped_sum(self, parameters: list[nn.Parameter]) -> Gradients:
        clip_norm, reduction = self._mechanism.clip_norm, self._mechanism.loss_reduction
        if self._recording is not None:
            self._recording.stop()
            if not self._recording.obstacle and self._recording.looks_ordinary():
                return self._recording.clipped_sum(clip_norm, loss_scale(self._cut.graph, reduction))
        return clipped_sum_by_loop(self._loss, self._cut, parameters, clip_norm, reduction)

    def close(self) -> None:
        self._undo.close()
