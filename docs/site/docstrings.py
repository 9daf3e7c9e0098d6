"""Turns the docstrings' examples and cross-references into Markdown, for the API reference."""

import re
from typing import Any

import griffe

_EXAMPLE = re.compile(r"^( *)>>> .*(\n *\S.*)*", re.MULTILINE)
_ROLE = re.compile(r":(attr|class|func|meth|mod):(?=`)")


class MarkdownDocstrings(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            fenced = _EXAMPLE.sub(r"\1```pycon\n\g<0>\n\1```", obj.docstring.value)
            obj.docstring.value = _ROLE.sub("", fenced)
