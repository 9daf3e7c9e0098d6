"""What import-linter cannot say with a pattern."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_every_underscore_module_is_protected_by_a_contract():
    contracts = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    paths = (path.relative_to(ROOT).with_suffix("") for path in (ROOT / "lightning_graphtrust").rglob("_[a-z]*.py"))
    assert not [name for name in (".".join(path.parts) for path in paths) if f'"{name}"' not in contracts]
