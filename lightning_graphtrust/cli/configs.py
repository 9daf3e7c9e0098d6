"""Finding the YAML files that ship with the package."""

from pathlib import Path

import yaml

from lightning_graphtrust.errors import GraphTrustError

_PACKAGE = Path(__file__).resolve().parents[1]
_ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent  # A wheel, or else a checkout.
_FLAGS = ("-c", "--config")


def resolve_configs(arguments: list[str]) -> list[str]:
    """The arguments, with each ``-c`` file that is not in the working directory replaced by the bundled one."""
    resolved: list[str] = []
    for argument in arguments:
        flag, equals, value = argument.partition("=")
        if equals and flag in _FLAGS:
            resolved += [flag, _find(value)]
        else:
            resolved.append(_find(argument) if resolved and resolved[-1] in _FLAGS else argument)
    return resolved


def _find(name: str) -> str:
    if Path(name).is_file():
        try:
            with Path(name).open("rb") as file:
                yaml.compose(file, yaml.SafeLoader)  # jsonargparse's own message would not name the file.
        except yaml.YAMLError as error:
            raise GraphTrustError(f"{name} is not valid YAML: {' '.join(str(error).split())}") from None
        return name
    if name.lstrip().startswith("{") or Path(name).is_fifo():
        return name
    bundled = {
        path.relative_to(_ROOT).as_posix(): path
        for folder in ("configs", "callbacks")
        for path in sorted((_ROOT / folder).rglob("*.yaml"))
    }
    if Path(name).as_posix() not in bundled:
        raise GraphTrustError(f"There is no config file {name}. These come with the package: {', '.join(bundled)}.")
    return str(bundled[Path(name).as_posix()])
