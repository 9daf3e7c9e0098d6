import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.core.text import decode, printable


@given(st.text("ab,\néüßø€’©中文🙂½Ã¼"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
def test_unicode_files_are_never_garbled(text, encoding):
    assert decode(f"id{text}".encode(encoding), "file").text == f"id{text}"


@pytest.mark.parametrize(
    ("text", "saved", "named"),
    [
        ("", "utf-8", None),
        ("Šimon’s café", "cp1252", None),
        ("東京", "shift_jis", "shift_jis"),
        ("Москва", "cp1251", "cp1251"),
    ],
)
def test_code_pages(text, saved, named):
    assert decode(text.encode(saved), "file", named).text == text


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("東京、大阪".encode("shift_jis"), None),
        (b"caf\xe9", "utf-8"),
        (b"id", "klingon"),
        ("id".encode("utf-16-le"), None),
    ],
)
def test_an_encoding_is_never_guessed(content, named):
    with pytest.raises(GraphTrustError, match="file is not text in"):
        decode(content, "file", named)


def test_only_what_drives_a_terminal_is_escaped():
    assert printable("zoë 東京\x1b]0;\x07\r\n\x9b\u202e") == r"zoë 東京\x1b]0;\x07\r\n\x9b\u202e"
