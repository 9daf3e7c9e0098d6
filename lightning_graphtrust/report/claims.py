"""What a run claims, guarantee by guarantee, in words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lightning_graphtrust.report import document, wording
from lightning_graphtrust.report.document import Report
from lightning_graphtrust.report.wording import counted, percent, words


@dataclass(frozen=True)
class Claim:
    """A guarantee that is off has one too, with ``held`` false, so that its absence is stated.

    Attributes:
        figure: The one number to remember, which ``caption`` explains.
        evidence: Further findings, each as a name and a sentence.
        alert: Why the reader must not rely on it as it stands.
    """

    title: str
    method: str
    figure: str
    caption: str
    statement: str
    not_covered: Sequence[str] = ()
    evidence: Sequence[tuple[str, str]] = ()
    held: bool = True
    stale: bool = False
    outside_epsilon: bool = False
    alert: str | None = None


def claims_of(report: Report, withheld: bool = False) -> list[Claim]:
    """``withheld`` says that the sections outside ε have been taken out, so that their absence means nothing."""
    private = bool(report["privacy"])
    certified = [_certified(role, each, private) for role, each in (report["certificates"] or {}).items()]
    if not certified and withheld:
        statement = "Certificates read the private graph, so this copy leaves out any that the run has."
        certified = [Claim("Certified", "", "Not shown", "outside ε", statement, held=False)]
    elif not certified:
        certified = [_unclaimed("Certified", "No prediction is proven to withstand a change to the graph.")]
    return [_private(report), *certified, _forgets(report)]


def _unclaimed(title: str, statement: str, evidence: Sequence[tuple[str, str]] = ()) -> Claim:
    return Claim(title, "", "Not claimed", "no such guarantee", statement, evidence=evidence, held=False)


def _private(report: Report) -> Claim:
    privacy, audit = report["privacy"], list(_audit(report, "privacy"))
    if not privacy:
        return _unclaimed("Private", "Training was not private, so the weights may reveal the training data.", audit)
    meaning = (
        f"Adding or removing one training {privacy.get('unit', 'node')} makes any outcome of training at most e^ε "
        "times as likely, plus δ. A lower ε is more private."
    )
    evidence = [("Meaning", meaning)]
    if privacy["max_epsilon"]:
        evidence.append(("Cap", f"Retraining and resuming stop at ε = {privacy['max_epsilon']:g}."))
    failed = (document.audit_of(report, "privacy") or {}).get("passed") is False
    return Claim(
        "Private",
        "Differential privacy",
        f"ε = {wording.epsilon(privacy['epsilon'])}",
        f"at δ = {privacy['delta']:g}",
        privacy["statement"],
        privacy["not_covered"],
        evidence + audit,
        alert="The audit's attack did better than this ε allows. Do not rely on it." if failed else None,
    )


def _certified(role: str, certificate: dict[str, Any], private: bool) -> Claim:
    evidence = [
        (name, section["statement"])
        for key, name in (("collective", "Collective"), ("attack", "Attack"), ("baseline", "Baseline"))
        if (section := certificate.get(key))
    ]
    if requested := certificate.get("requested"):
        budget = wording.budget(requested["budget"])
        evidence.insert(0, ("Budget", f"{percent(requested['certified_accuracy'])} correct and certified at {budget}."))
    evidence[:0] = [("Note", caveat) for caveat in wording.caveats(role, certificate)]
    stale, unit = certificate["stale"], certificate["radius_unit"]
    radius = certificate["settings"]["strength"] if unit == "attack_strength" else 1
    total = certificate["settings"].get("global_budget")
    threat = counted(radius, unit) + ("" if total is None else f", up to {counted(total, 'flips')} in all")
    alert = "The model or its graph has changed, so this certificate no longer holds. Run `graphtrust certify` again."
    return Claim(
        "Certified",
        wording.CERTIFICATE_NAMES[role],
        "Stale" if stale else percent(wording.certified_at(certificate, radius)),
        "certify again" if stale else f"correct and certified against {threat}",
        certificate["statement"],
        certificate.get("not_covered", ()),
        evidence,
        stale=stale,
        outside_epsilon=private,
        alert=alert if stale else None,
    )


def _forgets(report: Report) -> Claim:
    unlearning = report["unlearning"]
    if not unlearning:
        return _unclaimed("Forgets", "The model has no shards. To remove training data, train it again from scratch.")
    shards = counted(unlearning["num_shards"], "shards")
    settings = f"{shards}, with {', '.join(f'{key} {words(unlearning[key])}' for key in ('partition', 'repair'))}"
    figure, caption, alert = shards, "a request retrains only those affected", None
    if "requests" in unlearning:
        figure = counted(unlearning["requests"], "requests")
        caption = f"carried out; {unlearning['active_shards']} of {shards} in service"
        if not unlearning["active_shards"]:
            alert = "No shard is left, so this model can no longer predict."
    measures = [f"{key} {unlearning[key]:.3g}" for key in ("balance", "fairness") if unlearning.get(key) is not None]
    return Claim(
        "Forgets",
        "Sharded unlearning",
        figure,
        caption,
        unlearning["statement"],
        unlearning.get("not_covered", ()),
        [("Shards", "; ".join([settings, *measures]) + "."), *_audit(report, "unlearning")],
        outside_epsilon=bool(report["privacy"]) and "requests" in unlearning,
        alert=alert,
    )


def _audit(report: Report, name: str) -> Iterator[tuple[str, str]]:
    if audit := document.audit_of(report, name):
        marks = ["stale"] * audit["stale"] + ["outside ε"] * bool(report["privacy"])
        yield "Audit" + f" ({', '.join(marks)})" * bool(marks), audit["statement"]
