"""Moving real-valued features by a given length, along the gradient of the noisy model."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from lightning_graphtrust.certify.attack.search import attack_loss
from lightning_graphtrust.certify.certifier import Attack, tested
from lightning_graphtrust.certify.smoothing.gaussian import GaussianNoise
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.modules import clone
from lightning_graphtrust.core.predictor import Predictor

_STEPS, _SAMPLES = 20, 4


def l2_attack(predictor: Predictor, graph: Graph, noise: GaussianNoise, classify: Callable[[Graph], Tensor]) -> Attack:
    """Projected gradient ascent (Salman et al., NeurIPS 2019). ``classify`` gives the vote's classes on a graph."""
    targets, labels = tested(predictor, graph).nonzero().view(-1).to(graph.x.device), predictor.task.targets(graph)
    model, sigma = predictor.on(clone(predictor.module).eval().requires_grad_(False)), graph.x.new_tensor(noise.sigma)

    def attack(radius: float) -> tuple[Tensor, str]:
        length, change = radius / noise.scale, torch.zeros_like(graph.x)  # Both in deviations.
        for _ in range(_STEPS if radius else 0):
            change.requires_grad_()
            noisy = (graph.x + sigma * (change + torch.randn_like(change)) for _ in range(_SAMPLES))
            scores = torch.stack([model(graph.with_nodes(x=x)).log_softmax(1) for x in noisy]).logsumexp(0)
            if not (loss := attack_loss(scores, labels, targets)).requires_grad:
                break
            slope = torch.autograd.grad(loss, change)[0].nan_to_num(0, 0, 0)
            change = change.detach() + 2.5 * length / _STEPS * functional.normalize(slope.flatten(), dim=0).view_as(
                slope
            )
            change *= (length / change.norm()).clamp(max=1)
        attacked = graph.with_nodes(x=graph.x + sigma * change.detach())
        how = "on one set of features per budget, found by gradient ascent"
        return classify(attacked).cpu()[targets.cpu()], f"{how}; an attack on each node by itself would do more harm"

    return attack
