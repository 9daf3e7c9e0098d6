"""How the library refuses and warns."""

import warnings
from collections.abc import Collection
from numbers import Integral


class GraphTrustError(Exception):
    """A refusal. The message says what is wrong and what to do."""


class GraphTrustWarning(UserWarning):
    """The guarantees hold, but something deserves the user's attention."""


def warn(message: str) -> None:
    warnings.warn(message, GraphTrustWarning, stacklevel=2)


def require(condition: object, message: str) -> None:
    if not condition:
        raise GraphTrustError(message)


def require_count(name: str, value: object, minimum: int = 1) -> None:
    require(
        isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= minimum,
        f"{name} must be a whole number of at least {minimum}, not {value!r}.",
    )


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    require(value in choices, f"{name} must be one of {', '.join(choices)}; got {value!r}.")
