import json
import os
from pathlib import Path
from types import SimpleNamespace

# Test processes run side by side, so each keeps to one thread.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from hypothesis import HealthCheck, settings

from adaptctl.cli.main import main

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """The folder of independent answers, which lies beside the checkout where there is one."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "reference"
    if not folder.is_dir():
        pytest.skip("the reference files are not here")
    return folder


@pytest.fixture
def cli(capsys):
    """Run the command line in this process; gives `status`, `out`, `err` and `json()`."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(
            status=stop.value.code, out=out, err=err, json=lambda: json.loads(out)
        )

    return run
