"""Digests of all that decides a run's result, so that a stored run is reused only if it fits."""

from collections.abc import Mapping

from adaptctl.loop.design import Design
from adaptctl.scenario.digest import digest


def fingerprint(design: Design, code: Mapping[str, str]) -> str:
    """The same for two designs that give the same traces, however they were written.

    `code` has the digest of each of the user's classes.
    """
    controller, run = design.controller, design.run
    learner = (design.guess, design.estimator)
    informed = controller.method == "informed" and "controller" not in design.components
    unused = {"control", "rule"} if informed else set()
    return digest(
        [
            (design.model, design.costs, design.missing, design.initial_is, design.changes),
            {key: value for key, value in vars(controller).items() if key not in unused},
            design.setup(design.model).rule,
            None if informed else learner,
            (run.steps, run.seed, run.engine, run.diagnostics, design.timing),
            {
                role: (name, options, code[name])
                for role, (name, options) in design.components.items()
            },
        ]
    )
