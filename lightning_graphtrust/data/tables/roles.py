"""The column names by which Neo4j and Neptune say what a column is."""

import re

_ROLES = {
    **dict.fromkeys(("ID", "~id", "_id"), "id"),
    **dict.fromkeys(("START_ID", "~from", "_start"), "source"),
    **dict.fromkeys(("END_ID", "~to", "_end"), "target"),
    **dict.fromkeys(("LABEL", "TYPE", "~label", "_labels", "_type"), "kind"),
    "IGNORE": "ignore",
}
_VALUE_TYPES = (
    r"(?i:bool(ean)?|byte|char|short|int|long|float|double|string|point|duration|(local)?(date|time|datetime))"
)
_SUFFIXED = re.compile(
    rf"(?P<name>.*?):(?P<tag>ID|START_ID|END_ID|LABEL|TYPE|IGNORE|{_VALUE_TYPES})(?P<group>\(.*\))?(\[\])?(\{{.*\}})?"
)


def role_of(name: str) -> str | None:
    """id, source, target, kind or ignore.

    >>> role_of(":START_ID(Person)"), role_of("~label"), role_of("age:int")
    ('source', 'kind', None)
    """
    if ":" in name and (match := _SUFFIXED.fullmatch(name)):
        return _ROLES.get(match["tag"])
    return _ROLES.get(name) if name.startswith(("~", "_")) else None


def bare_name(name: str) -> str:
    """Without its type: ``age`` for ``age:int``."""
    match = _SUFFIXED.fullmatch(name) if ":" in name else None
    return (match and match["name"]) or name


def id_space(name: str) -> str | None:
    """The kind of node within which Neo4j's ids are unique: ``(Person)`` for ``:END_ID(Person)``."""
    match = _SUFFIXED.fullmatch(name)
    return match and match["group"]
