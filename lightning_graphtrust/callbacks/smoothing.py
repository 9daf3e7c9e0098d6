"""The callback for the sparse smoothing certificate."""

from lightning_graphtrust.callbacks.certificate import Certificate
from lightning_graphtrust.certify.collective.section import CollectiveOptions
from lightning_graphtrust.certify.smoothing.certifier import SmoothingCertifier
from lightning_graphtrust.certify.smoothing.noise import Noise
from lightning_graphtrust.certify.smoothing.result import SmoothingResult
from lightning_graphtrust.core.predictor import LogitsFn
from lightning_graphtrust.core.task import Kind
from lightning_graphtrust.models.fast_pass import fast_pass


class SmoothingCertificate(Certificate[SmoothingResult]):
    """Certifies a model's majority vote under random noise against changes to edges and features.

    fit trains on noisy batches, test ends with the certificate of the test nodes, and predict serves the vote.
    The method is sparse smoothing (Bojchevski, Gasteiger and Günnemann, ICML 2020), and Gaussian smoothing
    for real-valued features (Cohen, Rosenfeld and Kolter, ICML 2019).

    Args:
        edge_noise: (p+, p-), the probabilities of adding an absent edge and of deleting a present one. By
            default (0, 0.4), or no noise if feature_sigma is set.
        feature_noise: The same for features that are zero, and for those that are not.
        samples: The number of votes, at most 10,000,000. It caps the radius that can be certified.
        alpha: The probability, for each node, that its certificate is wrong.
        feature_sigma: For real-valued features, the deviation of Gaussian noise. The radius is then an L2 norm, in
            the units of x. With a list of one per column it is counted in those deviations, and 0 fixes a column.
        pre_samples: The number of separate votes that pick the class to certify.
        undirected: Flip both directions of an edge together, and count radii in undirected edges.
        categories: The number of values, from 0 up, that a feature can take.
        multi_class: Show that the class stays ahead of every other, rather than above one half.
        simultaneous: Let alpha be the probability that any node's certificate is wrong.
        radius: The radius that you need, or a budget such as {edge_deletions: 2, feature_additions: 1}. It is
            reported, and a warning comes before the sampling if it is out of reach.
        collective: Also bound how many test nodes one attacked graph can turn at once.
        collective_budgets: The attacker's total budgets. By default 0, 1, 2, 4 and so on to 256.
        collective_kinds: The kinds of change that each get the budget, at once. By default the main kind.
        collective_local_budget: The most changes of each kind at one node.
        collective_attackers: The most nodes that the attacker controls.
        collective_exact: Solve the integer program, which is tighter and slower.
        collective_time_limit: The seconds for each integer program.
        collective_hops: How far the model looks. By default it is derived from its layers.
        baseline: Under edge noise, also score a student of the model that ignores the edges.
        train_noise: Train on noisy batches, without which the vote is less accurate.
        plain: Let predict serve the module's own, uncertified prediction.
        seed: Makes the votes repeatable. By default each vote draws a secret one, since an attacker who knows the noise
            can craft a graph that fools it.
        batch_size: The most samples per forward pass. By default it follows the graph's size and the device's memory.
        fast: Use sparse products in place of a stock network's own forward pass.
        logits_fn: A function (module, data) that returns the logits, if they cannot be found otherwise.
        task: binary or multiclass, if the labels do not tell.

    >>> from lightning_graphtrust import NodeClassifier
    >>> from lightning_graphtrust.data import SyntheticDataModule
    >>> data = SyntheticDataModule(num_nodes=100)
    >>> model = NodeClassifier(data.num_features, data.num_classes)
    >>> SmoothingCertificate(samples=100, baseline=False).certify(model, data.graph).radius_unit
    'edge_deletions'
    """

    def __init__(
        self,
        edge_noise: tuple[float, float] | None = None,
        feature_noise: tuple[float, float] = (0.0, 0.0),
        samples: int = 10_000,
        alpha: float = 0.01,
        *,
        feature_sigma: float | list[float] | None = None,
        pre_samples: int = 100,
        undirected: bool = True,
        categories: int = 2,
        multi_class: bool = False,
        simultaneous: bool = False,
        radius: int | float | dict[str, int | float] | None = None,
        collective: bool = False,
        collective_budgets: list[int] | None = None,
        collective_kinds: list[str] | None = None,
        collective_local_budget: int | None = None,
        collective_attackers: int | None = None,
        collective_exact: bool = False,
        collective_time_limit: float = 60.0,
        collective_hops: int | None = None,
        baseline: bool = True,
        train_noise: bool = True,
        plain: bool = False,
        seed: int | None = None,
        batch_size: int | None = None,
        fast: bool = True,
        logits_fn: LogitsFn | None = None,
        task: Kind | None = None,
    ) -> None:
        options = CollectiveOptions(
            collective_budgets,
            collective_kinds,
            collective_local_budget,
            collective_attackers,
            collective_exact,
            collective_time_limit,
            collective_hops,
        )
        if edge_noise is None:
            edge_noise = (0.0, 0.4 if feature_sigma is None else 0.0)
        certifier = SmoothingCertifier(
            Noise(edge_noise, feature_noise, undirected, categories, feature_sigma),
            samples,
            pre_samples,
            alpha,
            multi_class,
            simultaneous,
            radius,
            options if collective else None,
            train_noise,
            seed,
            batch_size,
            fast_pass if fast else None,
        )
        super().__init__(certifier, baseline, plain, logits_fn, task)
