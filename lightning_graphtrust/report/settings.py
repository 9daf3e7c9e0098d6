"""A run's configuration, as it is shown and shared."""

import json
import re
from collections.abc import Mapping
from typing import Any

import yaml

from lightning_graphtrust.errors import GraphTrustError

WITHHELD = "(withheld)"
_SECRET = re.compile(r"(^|[_.-])(api_?key|key|token|secret|password|passwd|credentials?|authorization)$", re.I)
_RECORDS = re.compile(r"(^|_)(ids?|nodes|edges|edge_index|targets)$", re.I)
_IN_URL = re.compile(r"(?<=://)[^/\s]*(?=@)|(?<=\?)\S+")  # A login, or the query of a signed link.


def redacted(value: Any, key: str = "") -> Any:
    """Without secrets and lists of nodes. Both are known by their names, or by their place in a URL."""
    if value and (_SECRET.search(key) or (_RECORDS.search(key) and isinstance(value, list))):
        return WITHHELD
    if isinstance(value, Mapping):
        return {name: redacted(each, str(name)) for name, each in value.items()}
    if isinstance(value, list):
        return [redacted(each) for each in value]
    return _IN_URL.sub(WITHHELD, value) if isinstance(value, str) and "://" in value else value


def dotted(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Each setting under the name of its flag, such as ``model.lr``. That is also its name in a sweep."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            flat |= dotted(value, prefix if key == "init_args" else f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def shown_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings as a report holds them: by flag, without secrets, and as JSON values."""
    return dict(json.loads(json.dumps(dotted(redacted(config)), default=str), parse_constant=str))


def read_config(content: str | bytes, origin: object) -> dict[str, Any]:
    """:func:`shown_config` of a run's ``config.yaml``."""
    try:
        return shown_config(dict(yaml.safe_load(content)))
    except (yaml.YAMLError, TypeError, ValueError):
        raise GraphTrustError(f"{origin} is damaged. Restore it from a copy.") from None


def as_typed(value: Any) -> str:
    """As it would be typed after its flag."""
    if isinstance(value, str):
        return value
    return yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=10**6).strip()[1:-1]
