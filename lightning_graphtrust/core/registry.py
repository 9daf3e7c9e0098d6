"""The one list of guarantees, which the parser, the shard recipe, the run and the report all read.

Listing it imports no guarantee. Another package adds its own with :func:`register`, in a module that it names as an
entry point of the group ``lightning_graphtrust``, or that the user names in ``GRAPHTRUST_PLUGINS``.
"""

import os
import pkgutil
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from typing import Any, Literal

from lightning_graphtrust.errors import GraphTrustError, require, require_choice

Kind = Literal["privacy", "certificate", "unlearning"]
KINDS: tuple[Kind, ...] = ("privacy", "certificate", "unlearning")
PLUGINS = "GRAPHTRUST_PLUGINS"


@dataclass(frozen=True)
class Entry:
    """One guarantee. The fields are the arguments of :func:`register`."""

    key: str
    kind: Kind
    title: str
    callback: str | type

    def load(self) -> Any:
        """The callback's class."""
        return pkgutil.resolve_name(self.callback) if isinstance(self.callback, str) else self.callback


_ENTRIES: dict[str, Entry] = {}


def register(key: str, kind: Kind, title: str, callback: str | type) -> None:
    """Make a guarantee known to the command line, to stored runs and to the report.

    Args:
        key: Its name in flags (``--key.argument``), in configs and in ``report.json``.
        kind: What it guarantees: ``privacy``, ``certificate`` or ``unlearning``.
        title: The name of its method, for people.
        callback: Its callback's class, or ``"module:Class"`` to import that only when it is used.
    """
    require(key.isidentifier(), f"A guarantee's key becomes a flag, so it must be one plain word, not {key!r}.")
    require_choice("kind", kind, KINDS)
    taken = _ENTRIES.get(key)
    require(
        taken is None or (taken.kind, taken.title) == (kind, title),  # A notebook runs a definition again.
        f"The key {key!r} is taken by another guarantee. Choose another.",
    )
    _ENTRIES[key] = Entry(key, kind, title, callback)


def entries(kind: Kind | None = None) -> list[Entry]:
    """All guarantees, or those of one kind, in the order of their registration.

    >>> entries("certificate")[0].title
    'Randomized smoothing'
    """
    _import_plugins(os.environ.get(PLUGINS, ""))
    return [each for each in _ENTRIES.values() if kind in (None, each.kind)]


def keys(kind: Kind | None = None) -> list[str]:
    """The keys of :func:`entries`."""
    return [each.key for each in entries(kind)]


def entry(key: str) -> Entry:
    """The guarantee with this key. An unregistered key is an error."""
    require(
        key in keys(),
        f"No guarantee is registered as {key!r}; there are {', '.join(keys())}. If another package defines it, install "
        f"that or name its module in {PLUGINS}. If you do, call lightning_graphtrust.core.registry.register.",
    )
    return _ENTRIES[key]


@cache
def _import_plugins(listed: str) -> None:
    installed = [point.value for point in metadata.entry_points(group="lightning_graphtrust")]
    for name in (*installed, *listed.replace(",", " ").split()):
        try:
            pkgutil.resolve_name(name)
        except (ImportError, ValueError) as error:
            raise GraphTrustError(f"The plugin {name} cannot be imported ({error}). Check PYTHONPATH.") from error


register("privacy", "privacy", "Differential privacy", "lightning_graphtrust.callbacks:DifferentialPrivacy")
register("edge_privacy", "privacy", "Edge privacy", "lightning_graphtrust.callbacks:EdgePrivacy")
register("smoothing", "certificate", "Randomized smoothing", "lightning_graphtrust.callbacks:SmoothingCertificate")
register("edge_hash", "certificate", "Edge hashing", "lightning_graphtrust.callbacks:HashCertificate")
register("pagerank", "certificate", "PageRank", "lightning_graphtrust.callbacks:PageRankCertificate")
register("distilled", "certificate", "Distilled student", "lightning_graphtrust.callbacks:DistilledCertificate")
register("poisoning", "certificate", "Poisoning vote", "lightning_graphtrust.callbacks:PoisoningCertificate")
register("unlearning", "unlearning", "Sharded unlearning", "lightning_graphtrust.callbacks:ShardedUnlearning")
