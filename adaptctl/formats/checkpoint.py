"""Saved state: named arrays and a JSON header in one .npz file, which holds no pickles."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from adaptctl.errors import DamagedFile, InputError
from adaptctl.formats.migration import from_version_1, from_version_2
from adaptctl.formats.record import replacing

FORMAT_VERSION = 3


def write_checkpoint(path: Path, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **header})
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, allow_pickle=False, header=np.frombuffer(text.encode(), np.uint8), **arrays)


def read_checkpoint(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        header = dict(json.loads(arrays.pop("header").tobytes()))
    except (OSError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise DamagedFile(f"{path}: cannot be read as saved state: {error}") from None
    if header.get("format_version") == 1:
        return header, from_version_1(arrays)
    if header.get("format_version") == 2:
        return header, from_version_2(arrays)
    if header.get("format_version") != FORMAT_VERSION:
        raise InputError(
            f"{path}: has format version {header.get('format_version')}, and this release reads "
            f"up to version {FORMAT_VERSION}. Upgrade adaptctl"
        )
    return header, arrays
