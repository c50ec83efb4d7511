"""A resolved scenario as TOML that loads back to the same scenario."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import tomli_w

from adaptctl.errors import InputError
from adaptctl.formats.files import is_mdp
from adaptctl.formats.pomdp_writing import pomdp_text
from adaptctl.model.large import is_large
from adaptctl.model.moves import is_sparse
from adaptctl.model.parametric import ParametricModel
from adaptctl.model.stages import StagedModel, costs_at
from adaptctl.scenario.matrices import Table, model_table, step_table
from adaptctl.scenario.parameters import written_model
from adaptctl.scenario.schema import FORMAT_VERSION, ComponentKeys, Matrices, ScenarioFile
from adaptctl.scenario.source import Source
from adaptctl.scenario.sparse_matrices import listed
from adaptctl.wording import toml_key

if TYPE_CHECKING:
    from adaptctl.scenario.scenario import Scenario

POMDP_FILE, MDP_FILE = "model.POMDP", "model.MDP"


def scenario_files(
    scenario: "Scenario", file: ScenarioFile, source: Source
) -> dict[str, str | bytes]:
    stated = file.model_dump(exclude_unset=True, exclude_none=True)
    document: Table = {"format_version": FORMAT_VERSION, "title": scenario.title}
    files: dict[str, str | bytes] = {}
    if source.file is not None:
        name = MDP_FILE if is_mdp(source.file) else POMDP_FILE
        files[name] = source.content
        document["parameters"] = file.parameters
        document |= {"model": stated["model"] | {"file": name}, "cost": stated.get("cost")}
    else:
        extras = file.model.model_dump(
            include={"initial_is", "missing", "uncertainty", "failed_checks"}, exclude_defaults=True
        )
        # `cost.terminal` is kept apart from the step costs, or setting it would add it again.
        terminal = file.cost.terminal
        uncharged = scenario.with_settings({} if terminal is None else {"cost.terminal": None})
        model, costs = scenario.model, uncharged.costs
        named = {"model": stated.get("model")}
        if source.model and costs and is_large(model) and model.outputs and not model.terminal:
            files[POMDP_FILE] = pomdp_text(model, replace(costs, final=0 * costs.final))
            document["model"] = {"file": POMDP_FILE} | extras
            document["cost"] = {"final": costs.final, "rewards": costs.rewards}
        else:
            document |= written_model(model, extras) if scenario.has_plant else named
        if costs is not None and not files:
            if isinstance(model, StagedModel):
                costs, model = costs_at(costs, model.stages.first), model.by_state
            step = step_table(costs, model)
            document["cost"] = {"step": step, "final": costs.final, "discount": costs.discount}
            document["cost"] |= {"terminal": terminal, "rewards": costs.rewards or None}

    # Defaults that follow from other settings stay open in a study, whose cells may change those.
    fixed = {*stated.get("controller", {})} if file.study.keys else None
    # Written out, the default exploration would refuse a horizon or window that is set later.
    implied: set[str] = set()
    if scenario.controller.exploration == "auto":
        implied = {"exploration", "temperature", "window"} - {*stated.get("controller", {})}
    document["controller"] = scenario.controller.model_dump(include=fixed, exclude=implied) | {
        key: value
        for key, value in stated.get("controller", {}).items()
        if key in ComponentKeys.model_fields
    }
    # An estimator's unstated settings follow from its method, and some do not apply to it.
    document["estimator"] = {"method": ""} | stated.get("estimator", {})
    if file.study.keys and scenario.has_guess:
        document["estimator"]["method"] = file.estimator.method
    else:
        document["estimator"]["method"] = scenario.estimator.method
    if document.get("parameters") and isinstance(scenario.guess, ParametricModel):
        document["estimator"]["guess"] = (
            {"parameters": scenario.guess.values} if scenario.has_guess else None
        )
    elif file.estimator.guess is not None:
        guess = model_table(scenario.guess)
        document["estimator"]["guess"] = {key: guess.get(key) for key in Matrices.model_fields}
    document["run"] = scenario.run.model_dump()
    for name in ("timing", "plant", "rules", "changes", "study", "compare"):
        document[name] = stated.get(name)
    return {"scenario.toml": to_toml(document)} | files


def to_toml(document: Table) -> str:
    """Top-level tables get a header, deeper ones dotted keys, and a matrix one line a row."""
    plain = {key: value for key, value in document.items() if isinstance(value, str | int)}
    lines = list(_assignments(plain))
    for name, value in document.items():
        if isinstance(value, Mapping) and value:
            sensors = value.get("sensors", {}) if name == "model" else {}
            own = {**value, "sensors": None} if sensors else value
            lines += ["", f"[{name}]", *_assignments(own)]
            for sensor, table in sensors.items():
                lines += ["", f"[sensors.{toml_key(sensor)}]", *_assignments(table)]
        elif isinstance(value, list):
            for table in value:
                lines += ["", f"[[{name}]]", *_assignments(table)]
    return "\n".join(lines) + "\n"


def _assignments(table: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, given in table.items():
        value = listed(given) if is_sparse(given) else given
        if isinstance(value, Mapping) and value:
            yield from _assignments(value, f"{prefix}{toml_key(key)}.")
        elif value is not None:
            yield f"{prefix}{toml_key(key)} = {_value(value)}"


def _value(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return "{" + ", ".join(_assignments(value)) + "}"
    if isinstance(value, list | tuple):
        items = [_value(item) for item in value]
        if value and isinstance(value[0], list | tuple) and sum(map(len, items)) > 60:
            return "[\n" + "".join(f"    {item},\n" for item in items) + "]"
        return f"[{', '.join(items)}]"
    if isinstance(value, float):
        return repr(value)
    try:
        return tomli_w.dumps({"v": value}).removeprefix("v = ").removesuffix("\n")
    except TypeError:
        raise InputError(f"a scenario file cannot hold {value!r:.60}; use plain values") from None
