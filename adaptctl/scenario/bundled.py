"""The scenarios and studies that come with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]


def bundled_folder() -> Path:
    """Inside the package once it is installed, and beside it in a checkout."""
    installed = _PACKAGE / "bundled"
    return installed if installed.is_dir() else _PACKAGE.parent / "scenarios"


def bundled() -> dict[str, Path]:
    return dict(sorted((path.stem, path) for path in bundled_folder().glob("*.toml")))
