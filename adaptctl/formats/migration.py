"""From the saved state of an earlier release to today's.

Saved arrays are named by their dotted paths in a part's state, behind the loop's name and a slash
where a file holds several loops.
"""

import re
from typing import Any

import numpy as np

# Since version 1: patterns of old paths, and their new names.
RENAMED: dict[str, str] = {
    "estimator.ring.teaches": "estimator.ring.valid",
    r"controller\.0\.(latest|thresholds|readings|problem|information|policy|labels)": (
        r"controller.memory.\1"
    ),
    r"controller\.0\.ahead\.(weight|offset)": r"controller.memory.\1",
    r"controller\.0\.": "controller.",
    r"controller\.1": "controller.shortfall",
}
# Since version 1: paths, or their first fields, that start as they do in a new part.
ADDED: tuple[str, ...] = (
    "screen",
    "controller.memory.readings",
    "controller.memory.survival",
    "controller.watched",
    "controller.envelope",
    "controller.ahead.weight",
    "controller.ahead.offset",
    "estimator.prior.ceiling",
    "estimator.prior.noise",
    *(f"estimator.buffer.{v}" for v in ("trial", "last", "change", "best", "counts", "weights")),
)
# Since version 1: clocks that were arrays, and the entries that each new record takes from them.
CLOCKS: dict[str, dict[str, dict[str, int]]] = {
    path: {path: {"step": 0, "state": 1, "change": 2}} for path in ("plant.0", "plant.clock")
}
CLOCKS["controller.0.clock"] = {
    "controller.clock": {"decisions": 0, "next_plan": 6, "next_cooling": 7},
    "controller.memory.clock": {
        "pairs": 1,
        "whole_pairs": 2,
        "code": 3,
        "plans": 4,
        "stage": 5,
        "version": 8,
    },
    "controller.node": {"node": 3},
}
# Since version 1: an estimator's records, and the arrays whose entries are their fields, in order.
RECORDS = {
    "counters": ["tally"],
    "iterate.clock": ["iterate.marks", "iterate.totals"],
    **{path: [path] for path in ("clock", "weights", "held")},
}


def from_version_1(arrays: dict[str, Any]) -> dict[str, Any]:
    upgraded: dict[str, Any] = {}
    for key, array in arrays.items():
        loop, slash, path = key.rpartition("/")
        if path in CLOCKS:
            for new, entries in CLOCKS[path].items():
                record = np.dtype([(name, np.int64) for name in entries])
                upgraded[loop + slash + new] = array[list(entries.values())].view(record)
            continue
        for old, new in RENAMED.items():
            path = re.sub(f"^{old}", new, path)
        upgraded[loop + slash + path] = array
        if path.startswith("controller.memory.latest."):
            upgraded[loop + slash + path.replace("latest", "planned")] = array
            upgraded[f"{loop}{slash}controller.memory.whole_readings"] = np.array([False])
        upgraded |= dict.fromkeys(loop + slash + added for added in ADDED)
    for part in {key.removesuffix("tally") for key in arrays if key.endswith("estimator.tally")}:
        for new, olds in RECORDS.items():
            if fields := [value for old in olds for value in upgraded.pop(part + old, ())]:
                upgraded[part + new] = np.rec.fromrecords([tuple(fields)])
    return upgraded


def from_version_2(arrays: dict[str, Any]) -> dict[str, Any]:
    """Only the parts that explore in episodes differ, and version 1 had none of those."""
    upgraded = dict(arrays)
    for key, array in arrays.items():
        part, fields = key.removesuffix("clock"), array.dtype.names or ()
        if ".drawn." in key:  # the first draw was both the plain one and a suspect
            upgraded[key] = np.concatenate([array[:1], array])
        elif "draws" in fields and "next_fit" in fields:
            upgraded[key] = np.rec.fromrecords([(*array[0].item(), 0, 0.0)])
            upgraded[part + "allowed"] = None
        elif "drawn_credit" in fields:
            upgraded[key] = np.rec.fromrecords([(*array[0].item(), 0.0)])
            upgraded[part + "outcomes"] = None
    return upgraded
