"""A fitted model as a scenario file, with commented lines where its costs belong."""

import tomllib
from typing import Any

from adaptctl.formats.times import read_step
from adaptctl.model.model import Model
from adaptctl.model.stages import by_state
from adaptctl.scenario.parameters import written_model
from adaptctl.scenario.scenario import Scenario
from adaptctl.scenario.schema import FORMAT_VERSION
from adaptctl.scenario.writing import to_toml


def repeatable(arguments: dict[str, Any]) -> dict[str, Any] | None:
    """A fit's arguments as plain data; None if its guess is a function, which no file can hold."""
    guess, settings, step = arguments["guess"], arguments["settings"] or {}, arguments["step"]
    if guess is not None:
        scenario = guess if isinstance(guess, Scenario) else Scenario(guess)
        if not getattr(scenario.guess, "is_affine", True):
            return None
        guess = {"toml": scenario.to_toml(), "is_model": guess is not scenario}
    of_estimator = {f"estimator.{key}" for key in ("known", "screen")}  # the rest is in the guess
    return arguments | {
        "guess": guess,
        "settings": {key: settings[key] for key in of_estimator & settings.keys()},
        "step": step if step is None else read_step(step, dated=True),
    }


def _commented(words: str, tables: dict[str, Any]) -> str:
    """Two marks before the words, so that taking one off every line leaves valid TOML."""
    lines = [f"## {line}" for line in words.split("\n")]
    lines += [f"# {line}" for line in to_toml(tables).strip().split("\n")]
    return "\n" + "\n".join(lines) + "\n"


def fitted_toml(
    title: str,
    model: Model,
    extras: dict[str, Any],
    uncertainty: dict[str, Any],
    guess: Scenario | None,
) -> str:
    """`extras` are further keys of `[model]`. A guess's costs and controller carry over."""
    document = {"format_version": FORMAT_VERSION, "title": title}
    text = to_toml(document | written_model(model, extras))
    if guess is not None and guess.costs is not None:
        theirs = tomllib.loads(guess.to_toml())
        controller = dict(theirs["controller"])
        for key in ("component", "options"):  # their code lies beside the guess's file
            controller.pop(key, None)
        kept = {
            "cost": theirs["cost"],
            "controller": controller,
        }
        kept["rules"] = theirs.get("rules")
        # A freely fitted `initial` is a corner, which is no place to start a comparison from.
        kept["compare"] = {"start": guess.model.initial} | theirs.get("compare", {})
        text += "\n## The costs and the controller are those of the guess." + to_toml(kept)
    else:
        zeros, ending = [0] * len(by_state(model).states), 0 if model.terminal else None
        text += _commented(
            "To control this plant, uncomment the table below and fill it in.\n"
            "A step's cost is one number for each state, in the order of `states`.",
            {"cost": {"step": dict.fromkeys(model.controls, zeros), "terminal": ending}},
        )
    if uncertainty:
        text += "\n## How sure the fit is. Remove this table if you change the model by hand."
        text += to_toml({"model.uncertainty": uncertainty})
    return text
