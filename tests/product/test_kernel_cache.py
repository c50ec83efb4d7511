"""Machine code on disk is reused, and never outlives its source."""

import os
import shutil
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import pytest

import adaptctl
from adaptctl.estimation.contract import steps
from adaptctl.estimation.frozen import FrozenState

CALLER = """
from adaptctl.jit import kernel
from adaptctl.callee import offset

def shifted(by):
    @kernel
    def shift(x):
        return x + offset() + by
    return shift

kernels = [shifted(10), shifted(20)]
print(*(k(0) for k in kernels), sum(len(k.stats.cache_hits) for k in kernels))
"""
CALLEE = "from adaptctl.jit import inner\n@inner\ndef offset():\n    return {}\n"


def test_an_edit_to_a_callee_in_another_file_compiles_again(tmp_path):
    package = tmp_path / "adaptctl"
    package.mkdir()
    shutil.copy(Path(adaptctl.__file__).with_name("jit.py"), package)
    (package / "__init__.py").touch()
    (package / "caller.py").write_text(CALLER)

    def printed(offset, cache):
        (package / "callee.py").write_text(CALLEE.format(offset))
        command = [sys.executable, "-B", "-c", "import adaptctl.caller"]
        environment = os.environ | {"ADAPTCTL_CACHE": str(tmp_path / cache)}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    assert printed(1, "cache") == ["11", "21", "0"]
    assert printed(1, "cache") == ["11", "21", "2"]
    assert printed(2, "cache") == ["12", "22", "0"]
    assert printed(2, "adaptctl/jit.py/unwritable") == ["12", "22", "0"]


def test_two_estimator_states_cannot_share_a_name():
    twin = namedtuple(FrozenState.__name__, FrozenState._fields)
    with pytest.raises(TypeError, match="two estimator states"):
        steps(twin)(lambda *_: False)
