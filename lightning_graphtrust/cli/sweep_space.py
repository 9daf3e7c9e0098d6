"""One parameter of a sweep: its values on a grid, and its random draws, as W&B defines them."""

import math
from collections.abc import Callable, Mapping
from random import Random
from typing import Any

from lightning_graphtrust.errors import GraphTrustError, require

Spec = Mapping[str, Any]


def _bounds(spec: Spec) -> tuple[float, float]:
    low, high = float(spec["min"]), float(spec["max"])  # YAML reads 1e-3 as text.
    if low > high:
        raise ValueError("min is above max")
    return low, high


def _log_uniform_values(spec: Spec, random: Random) -> float:
    return math.exp(random.uniform(*map(math.log, _bounds(spec))))


def _normal(spec: Spec, random: Random) -> float:
    return random.gauss(float(spec.get("mu", 0)), float(spec.get("sigma", 1)))


# With `q_` in front of its name, a continuous distribution is rounded to multiples of q.
_DISTRIBUTIONS: dict[str, Callable[[Spec, Random], Any]] = {
    "constant": lambda spec, _: spec["value"],
    "categorical": lambda spec, random: random.choices(_values(spec), spec.get("probabilities"))[0],
    "int_uniform": lambda spec, random: random.randint(*map(int, _bounds(spec))),
    "uniform": lambda spec, random: random.uniform(*_bounds(spec)),
    "log_uniform": lambda spec, random: math.exp(random.uniform(*_bounds(spec))),
    "log_uniform_values": _log_uniform_values,
    "inv_log_uniform": lambda spec, random: math.exp(-random.uniform(*_bounds(spec))),
    "inv_log_uniform_values": _log_uniform_values,
    "normal": _normal,
    "log_normal": lambda spec, random: math.exp(_normal(spec, random)),
}


def grid(name: str, spec: Spec) -> list[Any]:
    draw(name, spec, Random(0))  # Names what is wrong with it.
    kind = _distribution(spec)
    if kind in ("constant", "categorical"):
        return _values(spec) if kind == "categorical" else [spec["value"]]
    require(kind in ("int_uniform", "q_uniform"), f"A grid cannot list {name}, which is {kind}. Give it `values`.")
    (low, high), q = _bounds(spec), float(spec.get("q", 1))
    return [_tidy(low + number * q) for number in range(math.floor((high - low) / q + 1e-9) + 1)]


def draw(name: str, spec: Spec, random: Random) -> Any:
    kind = _distribution(spec)
    sample = _DISTRIBUTIONS.get(kind.removeprefix("q_"))
    if sample is None:
        raise GraphTrustError(f"{name} has the distribution {kind}. Choose from {', '.join(_DISTRIBUTIONS)}.")
    try:
        value, q = sample(spec, random), float(spec.get("q", 1))
        return _tidy(round(value / q) * q) if kind.startswith("q_") else value
    except KeyError as error:
        raise GraphTrustError(f"The sweep's parameter {name} ({kind}) lacks {error}.") from None
    except (ArithmeticError, TypeError, ValueError) as error:
        raise GraphTrustError(f"The sweep's parameter {name} ({kind}) cannot be drawn: {error}.") from None


def _distribution(spec: Spec) -> str:
    if "distribution" in spec:
        return str(spec["distribution"]).removesuffix("_w_probabilities")
    if "value" in spec or "values" in spec:
        return "constant" if "value" in spec else "categorical"
    return "int_uniform" if all(type(spec.get(end)) is int for end in ("min", "max")) else "uniform"


def _values(spec: Spec) -> list[Any]:
    if not (isinstance(spec["values"], list) and spec["values"]):
        raise ValueError("values must be a list of at least one")
    return spec["values"]


def _tidy(value: float) -> float:
    """Without the error of a float's product, and as an integer if it is one, since a count takes no 4.0."""
    value = float(f"{value:.12g}")
    return int(value) if value.is_integer() else value
