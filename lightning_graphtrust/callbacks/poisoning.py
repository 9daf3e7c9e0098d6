"""The callback for the poisoning certificate."""

from typing_extensions import override

from lightning_graphtrust.callbacks.certificate import Certificate
from lightning_graphtrust.certify.poisoning.certifier import PoisoningCertifier, plan_problems
from lightning_graphtrust.certify.result import CertificateResult
from lightning_graphtrust.core.predictor import LogitsFn
from lightning_graphtrust.core.task import Kind
from lightning_graphtrust.errors import Problems
from lightning_graphtrust.integration.job import Job
from lightning_graphtrust.models.settings import has_fixed_classes


class PoisoningCertificate(Certificate[CertificateResult]):
    """Certifies the majority vote of hash shards against inserted, deleted or altered training nodes or graphs.

    Train with ShardedUnlearning. A test of its ensemble ends with the certificate, and predict serves the vote. The
    largest radius is half the number of shards.

    Args:
        own_senders: Let each shard hear only the nodes that hash to it, so that the certificate holds while poisoned
            nodes stay in the served graph. False is more accurate, but holds only if the served graph is clean, as
            when only labels can be poisoned.
        plain: Let predict serve the ensemble's mean, which is not certified.
        logits_fn: A function (module, data) that returns the logits, if they cannot be found otherwise.
        task: binary or multiclass, if the labels do not tell.

    >>> PoisoningCertificate().certifier.settings()
    {'own_senders': True}
    """

    def __init__(
        self,
        own_senders: bool = True,
        *,
        plain: bool = False,
        logits_fn: LogitsFn | None = None,
        task: Kind | None = None,
    ) -> None:
        super().__init__(PoisoningCertifier(own_senders), None, plain, logits_fn, task)

    @override
    def check(self, job: Job, problems: Problems) -> None:
        plan = getattr(job.find("unlearning"), "plan", None)
        problems.extend(plan_problems(plan, has_fixed_classes(job.module, job.datamodule)))
        super().check(job, problems)
