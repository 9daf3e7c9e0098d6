"""The claim that a result makes, by the kind of its guarantee."""

from typing import Any

from lightning_graphtrust.core import registry
from lightning_graphtrust.core.claim import Claim
from lightning_graphtrust.report.claims.certificate import certificate_claim
from lightning_graphtrust.report.claims.privacy import privacy_claim
from lightning_graphtrust.report.claims.unlearning import unlearning_claim

_BY_KIND = {"privacy": privacy_claim, "certificate": certificate_claim, "unlearning": unlearning_claim}


def claim_of(key: str, result: Any) -> Claim:
    """The result's own ``claim()`` if it has one, or else that which its ``to_dict()`` implies."""
    entry = registry.entry(key)
    if hasattr(result, "claim"):
        return result.claim()
    details = result.to_dict()
    return _BY_KIND[entry.kind](key, details.get("method") or entry.title, details)
