"""MkDocs hooks that add what is not under docs/: the README, the files that pages link to, and the references."""

import io
import os
import pkgutil
import re
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any
from unittest import mock

from mkdocs.structure.files import File, Files

from lightning_graphtrust.cli import main
from lightning_graphtrust.core import registry

ROOT = Path(__file__).resolve().parents[2]
_BESIDE_DOCS = ("*.md", "LICENSE", "examples/*.py", "configs/**/*.yaml", "callbacks/*.yaml")


def on_config(config: Any) -> None:
    """Every page of results is listed, and the changelog if there is one."""
    sections = {name: pages for section in config.nav for name, pages in section.items()}
    sections["Results"] += [f"results/{page.name}" for page in sorted(ROOT.glob("docs/results/*.md"))]
    sections["Reference"] += [page.name for page in ROOT.glob("CHANGELOG.md")]


def on_files(files: Files, config: Any) -> None:
    for path in (path for pattern in _BESIDE_DOCS for path in ROOT.glob(pattern)):
        name = path.relative_to(ROOT).as_posix()
        files.append(File.generated(config, "index.md" if name == "README.md" else name, abs_src_path=str(path)))
    files.append(File.generated(config, "commands.md", content=command_reference()))


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Links are written for the repository, where docs/ is a folder. On the site it is the root."""
    if not Path(page.file.abs_src_path or ROOT).is_relative_to(ROOT / "docs"):
        return markdown.replace("](docs/", "](").replace("](README.md", "](index.md")
    up = "../" * page.file.src_uri.count("/")
    markdown = markdown.replace(f"]({up}../README.md", f"]({up}index.md").replace(f"]({up}../", f"]({up}")
    return re.sub(r"<!-- reference:(.*?)-->", lambda names: api_reference(names[1].split()), markdown, flags=re.DOTALL)


def api_reference(names: list[str]) -> str:
    """A package stands for all of its ``__all__``. mkdocstrings fails on a name that does not exist."""
    found = []
    for name in names:
        value = pkgutil.resolve_name(name)
        found += [getattr(value, each) for each in value.__all__] if hasattr(value, "__all__") else [value]
    return "\n\n".join(f"::: {value.__module__}.{value.__qualname__}" for value in found)


def command_reference() -> str:
    overview = _help()
    names = sorted(re.findall(r"^ {4}(\w+)", overview, flags=re.MULTILINE))
    parts = ["# Commands and flags", "This is what `--help` prints. [Command line](cli.md) explains it.", overview]
    for name in names:
        parts += [f"## {name}", _help(name)]
        for entry in registry.entries() if name == "fit" else ():
            parts += [f"### --{entry.key}", _help(name, flag=f"--{entry.key}.help")]
    return "\n\n".join(parts)


def _help(*words: str, flag: str = "--help") -> str:
    text = io.StringIO()
    with mock.patch.dict(os.environ, COLUMNS="88"), redirect_stdout(text), suppress(SystemExit):
        main([*words, flag])
    if "usage:" not in text.getvalue():
        raise RuntimeError(f"graphtrust {' '.join(words)} {flag} printed no help.")
    return f"```text\n{text.getvalue().strip()}\n```"
