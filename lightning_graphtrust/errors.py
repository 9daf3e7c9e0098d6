"""How the library refuses and warns."""

import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral


class GraphTrustError(Exception):
    """A refusal. The message says what is wrong and what to do."""


class GraphTrustWarning(UserWarning):
    """The guarantees hold, but something deserves the user's attention."""


class Problems:
    """Gathers all that is wrong, so that the user hears of it in one error.

    >>> problems = Problems()
    >>> problems.require(False, "Set max_epochs.")
    >>> with problems.collect():
    ...     require_count("num_shards", 0)
    >>> problems.messages
    ['Set max_epochs.', 'num_shards must be a whole number of at least 1, not 0.']
    """

    def __init__(self, messages: Iterable[str] = ()) -> None:
        self.messages: list[str] = []
        self.extend(messages)

    def require(self, condition: object, message: str) -> None:
        if not condition:
            self.extend([message])

    def extend(self, messages: Iterable[str]) -> None:
        """Add those that are new. A generator that ends in a refusal adds that too."""
        with self.collect():
            for message in messages:
                if message not in self.messages:
                    self.messages.append(message)

    @contextmanager
    def collect(self) -> Iterator[None]:
        """A refusal inside the block becomes a problem, and work goes on after the block."""
        try:
            yield
        except GraphTrustError as error:
            self.extend(getattr(error, "problems", [str(error)]))

    def refuse(self) -> None:
        """Raise one error that lists the problems, if there are any."""
        if self.messages:
            listed = [f"{number}. {message}" for number, message in enumerate(self.messages, 1)]
            text = "\n".join([f"There are {len(listed)} problems:", *listed]) if len(listed) > 1 else self.messages[0]
            error = GraphTrustError(text)
            vars(error)["problems"] = list(self.messages)
            raise error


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
