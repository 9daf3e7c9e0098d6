"""Finding, reading and writing config files, which may ship with the package."""

import json
import re
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from typing_extensions import override

from lightning_graphtrust.core.text import decode
from lightning_graphtrust.errors import GraphTrustError, require

_PACKAGE = Path(__file__).resolve().parents[1]
_ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent  # A wheel, or else a checkout.
_FLAGS = ("-c", "--config")


class _UniqueKeys(yaml.SafeLoader):
    """PyYAML keeps the last of two equal keys, so a second ``privacy:`` would drop all settings of the first."""

    @override
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        keys = [key.value for key, _ in node.value]
        for number, (key, _) in enumerate(node.value):
            if key.value in keys[:number]:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} has the key {key.value!r} a second time.")
        return node


class _ParserLoader(_UniqueKeys):
    """Reads numbers as jsonargparse does."""


class _QuotingDumper(yaml.SafeDumper):
    """Quotes text that looks like a number."""


for _kind in (_ParserLoader, _QuotingDumper):  # 1e3 is text to PyYAML, and a number to jsonargparse.
    _kind.add_implicit_resolver(
        "tag:yaml.org,2002:float", re.compile(r"[-+]?[0-9][0-9_]*(\.[0-9_]*)?[eE][-+]?[0-9]+$"), list("-+0123456789")
    )


def dump_yaml(content: Any) -> str:
    """YAML that the parser reads back as it was."""
    return yaml.dump(content, Dumper=_QuotingDumper, sort_keys=False, allow_unicode=True)


def inline_config(content: dict[str, Any]) -> str:
    """JSON for ``--config``. It is read as YAML, which takes neither raw control codes nor surrogate pairs."""
    text = json.dumps(content, default=str, ensure_ascii=False)
    return re.sub(r"[\x7f-\uffff]", lambda match: f"\\u{ord(match[0]):04x}", text)


def resolve_configs(arguments: list[str]) -> list[str]:
    """The arguments, with each ``-c`` file that is not in the working directory replaced by the bundled one."""
    resolved: list[str] = []
    for argument in arguments:
        flag, equals, value = argument.partition("=")
        if equals and flag in _FLAGS:
            resolved += [flag, _for_parser(value)]
        else:
            resolved.append(_for_parser(argument) if resolved and resolved[-1] in _FLAGS else argument)
    return resolved


def sections_with(name: str, config: Any) -> Iterator[Namespace]:
    """The parts of a parsed config that have this setting, wherever their callback was given."""
    if isinstance(config, Namespace):
        if name in vars(config):
            yield config
        config = list(vars(config).values())
    for part in config if isinstance(config, list) else ():
        yield from sections_with(name, part)


def find_config(name: str) -> Path:
    """The file of that name, or else the bundled one."""
    if Path(name).is_file() or Path(name).is_fifo():
        return Path(name)
    bundled = {
        path.relative_to(_ROOT).as_posix(): path
        for folder in ("configs", "callbacks")
        for path in sorted((_ROOT / folder).rglob("*.yaml"))
    }
    if Path(name).as_posix() not in bundled:
        raise GraphTrustError(f"There is no config file {name}. These come with the package: {', '.join(bundled)}.")
    return bundled[Path(name).as_posix()]


def load_config(path: Path, loader: type[yaml.SafeLoader] = _UniqueKeys) -> dict[str, Any]:
    try:  # jsonargparse's message would not name the file.
        content = yaml.load(decode(path.read_bytes(), path).text, loader)
    except yaml.YAMLError as error:
        raise GraphTrustError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    require(isinstance(content, dict), f"{path} holds no settings. Expected keys such as model, data and trainer.")
    return dict(content)


def _for_parser(name: str) -> str:
    """The path, or else the content as JSON where jsonargparse would read it in the locale's encoding."""
    if name.lstrip().startswith("{") or Path(name).is_fifo():  # Inline JSON may be too long for a file name.
        return name
    path = find_config(name)
    content = load_config(path, _ParserLoader)
    return str(path) if path.read_bytes().isascii() else inline_config(content)
