"""Users' text: how it is read from bytes, compared as an id, and shown in a terminal."""

import re
import unicodedata
from typing import NamedTuple

from lightning_graphtrust.errors import require

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")  # With line separators and bidi overrides.


class Decoded(NamedTuple):
    """A file's text, and the name of the encoding that it was in."""

    text: str
    encoding: str


def decode(content: bytes, origin: object, encoding: str | None = None) -> Decoded:
    r"""The text of a table, a request file, a TU file or a config.

    Args:
        content: The file's bytes. A byte-order mark decides their encoding.
        origin: What an error calls the file.
        encoding: That of a file without a mark. By default UTF-8, or else Windows-1252.

    >>> decode(b"caf\xe9", "menu.csv")
    Decoded(text='café', encoding='windows-1252')
    """
    from bs4.dammit import UnicodeDammit

    accepted = [encoding] if encoding else ["utf-8", "windows-1252"]
    found = UnicodeDammit(content or "", user_encodings=accepted)  # type: ignore[arg-type]  # It logs about b"".
    text = found.unicode_markup or ""
    # The library goes on to guess, and a wrong guess would garble ids in silence.
    is_exact = found.original_encoding in (found.detector.sniffed_encoding, *map(found.find_codec, accepted))
    is_binary = text.count("\0", 0, 1024) > len(text[:1024]) / 4
    require(
        not text or (is_exact and not found.contains_replacement_characters and not is_binary),
        f"{origin} is not text in {encoding or 'UTF-8, Windows-1252, or UTF-16 with a byte-order mark'}. Set encoding "
        "for a table, such as utf-16-le or shift_jis, or save the file as UTF-8.",
    )
    return Decoded(text, found.original_encoding or "utf-8")


def id_key(node_id: str) -> str:
    r"""What ids are compared by, since systems spell the same accent with different characters.

    >>> id_key("zoe\u0308") == id_key("zoë")
    True
    """
    return unicodedata.normalize("NFC", node_id)


def printable(text: str) -> str:
    r"""With every character that could drive a terminal or start a new line written as its escape.

    >>> print(printable("red\x1b[31m"))
    red\x1b[31m
    """
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)
