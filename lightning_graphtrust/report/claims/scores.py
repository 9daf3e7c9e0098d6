"""The claims that are measured and not proven: scores, and audits."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal

from lightning_graphtrust.core.claim import Chart, Claim, Figure, Series
from lightning_graphtrust.report.wording import percent, words

_MAIN_SCORES = ("accuracy", "acc", "accuracy_without_training_nodes", "r2", "micro_auroc", "auroc")
_REFERENCE = "reference_"
_NOTICEABLE, _LARGE = 0.02, 0.05  # Differences in the main score.
_RANKS_WELL = 0.6


def scores_claim(
    kind: Literal["validation", "test"], metrics: Mapping[str, float | None], covered: Collection[str] = ()
) -> Claim:
    """``metrics`` are as they were logged, and ε covers those named in ``covered``.

    JSON has no NaN, so such a value becomes null.
    """
    key = "val" if kind == "validation" else kind
    names = {name: name.removeprefix(f"{key}_").removeprefix(f"{key}/") for name in metrics}
    finite = {name: value for name, value in metrics.items() if value is not None and math.isfinite(value)}
    figures = [Figure(names[name], value, name in covered) for name, value in finite.items()]
    main, safe = main_score(figures), {name: metrics[name] for name in metrics if name in covered}
    return Claim(
        kind=kind,
        key=key,
        method=words(main.name) if main else "scores",
        headline=shown_score(main) if main else "No score",
        caption=f"of the plain pass on the {kind} set",
        figures=figures,
        details={names[name]: finite.get(name) for name in metrics},
        covered=len(safe) == len(metrics),
        public=scores_claim(kind, safe, covered) if 0 < len(safe) < len(metrics) else None,
    )


def with_references(claim: Claim, references: Mapping[str, float]) -> Claim:
    """The test's claim, with what its score has to beat and an alert if it does not."""
    scores = {figure.name: figure.value for figure in claim.figures}
    main = main_score(claim.figures)
    if main is None or "constant" not in references:
        return claim
    is_accuracy, constant = main.name.startswith("acc"), references["constant"]
    others = {"the commonest class" if is_accuracy else "a constant answer": constant}
    if "edge_free" in references:
        others["a linear model without edges"] = references["edge_free"]
    elif "accuracy_without_edges" in scores:  # Under privacy, no second model may see the training data.
        others["this model without edges"] = scores["accuracy_without_edges"]
    if "accuracy_from_unprotected_labels_alone" in scores:
        others["the unprotected validation labels alone"] = scores["accuracy_from_unprotected_labels_alone"]
    alert = None
    if main.value <= constant + _NOTICEABLE:
        alert = f"The model has learnt nothing: it does no better than {next(iter(others))}."
        if is_accuracy and scores.get("auroc", 0) > _RANKS_WELL:
            alert = "The model's decisions are no better than the commonest class, though it ranks the nodes."
    elif references.get("edge_free", -math.inf) > main.value + _LARGE:
        alert = "A model without edges does clearly better. Try --model.arch auto."
    return replace(
        claim,
        aside="Beside " + ", ".join(f"{shown_score(Figure(main.name, v))} for {name}" for name, v in others.items()),
        alert=alert,
        figures=[*claim.figures, *(Figure(f"{_REFERENCE}{name}", v, claim.covered) for name, v in references.items())],
    )


def references_of(claims: Iterable[Claim]) -> dict[str, float]:
    """Those that :func:`with_references` has put in these claims."""
    figures = (figure for claim in claims for figure in claim.figures if figure.name.startswith(_REFERENCE))
    return {figure.name.removeprefix(_REFERENCE): figure.value for figure in figures}


def main_score(figures: Collection[Figure]) -> Figure | None:
    """The score that a reader wants first, and one that ε covers if there is any. Higher is better."""
    ranked = [each for name in _MAIN_SCORES for each in figures if each.name == name]
    return max(ranked, key=lambda each: each.covered, default=None)


def shown_score(figure: Figure) -> str:
    return percent(figure.value) if figure.name.startswith("acc") else f"{figure.value:.3f}"


def audit_claim(key: str, details: Mapping[str, Any]) -> Claim:
    """``key`` is ``privacy`` or ``unlearning``. The lower bound on ε joins the chart of what was spent."""
    bound, failed = details.get("epsilon_lower_bound"), details.get("passed") is False
    level = Series("Audit's lower bound", [(0, bound or 0)], "level")
    note = "The audit's attack must stay below the ε that is claimed."
    return Claim(
        kind="audit",
        key=key,
        method=f"Audit of {key}",
        headline=f"AUC {details['auc']:.2f}" if bound is None else f"ε ≥ {math.floor(bound * 100) / 100:g}",
        caption="for telling members from others, where 0.5 is chance" if bound is None else "is all that it shows",
        statement=details["statement"],
        charts=[] if bound is None else [Chart("privacy", "Audit", "", "ε", note, [level], y_scale="number")],
        details=details,
        alert="The audit's attack did better than this ε allows. Do not rely on it." if failed else None,
    )
