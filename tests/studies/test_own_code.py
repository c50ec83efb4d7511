"""A stored run is reused only while all of the user's code behind it is unchanged."""

import sys
from importlib import import_module

import pytest

from adaptctl.studies.own_code import code_of


@pytest.mark.parametrize(
    ("statement", "edited"),
    [
        ("from site_kit.limits import LIMIT", "site_kit/limits.py"),
        ("from .limits import LIMIT", "site_kit/limits.py"),
        ("from . import limits", "site_kit/limits.py"),
        ("from . import LIMIT", "site_kit/__init__.py"),
        ("def later():\n    from . import limits", "site_kit/limits.py"),
        ("def later():\n    import site_limits", "site_limits.py"),
        ("def later():\n    from site_limits import LIMIT", "site_limits.py"),
        ("limits = __import__('site_limits')", "site_limits.py"),
    ],
)
def test_an_edit_is_noticed_however_the_module_is_imported(
    tmp_path, monkeypatch, statement, edited
):
    (tmp_path / "site_kit").mkdir()
    for name in ("site_kit/__init__", "site_kit/limits", "site_kit/unused", "site_limits"):
        (tmp_path / f"{name}.py").write_text("LIMIT = 1\n")
    (tmp_path / "site_kit/rules.py").write_text(f"{statement}\nclass Rule: pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    try:
        import_module("site_kit.rules")
        first = code_of("site_kit.rules:Rule").digest
        import_module("site_kit.unused")
        (tmp_path / "site_kit/unused.py").write_text("LIMIT = 2\n")
        assert code_of("site_kit.rules:Rule").digest == first
        (tmp_path / edited).write_text("LIMIT = 2\n")
        assert code_of("site_kit.rules:Rule").digest != first
    finally:
        for name in [name for name in sys.modules if name.startswith(("site_kit", "site_limits"))]:
            del sys.modules[name]


@pytest.mark.parametrize(
    "statement", ["import site_limits as used", "from site_limits import used"]
)
def test_an_edit_to_a_module_that_a_script_uses_is_noticed(tmp_path, monkeypatch, statement):
    (tmp_path / "site_limits.py").write_text("def used(): return 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    script = {"__name__": "__main__"}
    try:
        exec(f"import json\n{statement}\nclass Rule:\n    def act(self): return json, used", script)
        monkeypatch.setattr(sys.modules["__main__"], "Rule", script["Rule"], raising=False)
        first = code_of("__main__:Rule").digest
        assert code_of("__main__:Rule").digest == first
        (tmp_path / "site_limits.py").write_text("def used(): return 2\n")
        assert code_of("__main__:Rule").digest != first
    finally:
        del sys.modules["site_limits"]


def test_an_edit_to_a_part_of_a_package_that_a_script_uses_is_noticed(tmp_path, monkeypatch):
    (tmp_path / "site_kit").mkdir()
    (tmp_path / "site_kit/__init__.py").write_text("")
    (tmp_path / "site_kit/limits.py").write_text("LIMIT = 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    script = {"__name__": "__main__"}
    try:
        exec("import site_kit.limits\ndef rule(): return site_kit.limits.LIMIT", script)
        monkeypatch.setattr(sys.modules["__main__"], "rule", script["rule"], raising=False)
        first = code_of("__main__:rule").digest
        (tmp_path / "site_kit/limits.py").write_text("LIMIT = 2\n")
        assert code_of("__main__:rule").digest != first
    finally:
        del sys.modules["site_kit"], sys.modules["site_kit.limits"]
