"""The policies of a comparison: which they are, and what they are called."""

from dataclasses import replace

import numpy as np

from adaptctl.analysis.closed_loop import ClosedLoop, frozen_loop, greedy_form, rule_policy
from adaptctl.analysis.comparison.best_graph import BestGraph, is_untuned
from adaptctl.analysis.comparison.parts import BEST_AGE, CONTROLLER, GRAPH, GREEDY, TO_THE_END
from adaptctl.errors import InputError
from adaptctl.loop.design import Design
from adaptctl.model import checks
from adaptctl.model.stages import renewing
from adaptctl.policies.model_free import GraphPolicy


def rule_label(name: str) -> str:
    """A rule's name, unless that would be taken for another row's."""
    taken = CONTROLLER, GREEDY, GRAPH, BEST_AGE, TO_THE_END, "rules"
    return f"rules.{name}" if name.split(".")[0] in taken else name


def contenders(design: Design, best: BestGraph) -> dict[str, ClosedLoop]:
    """Without a stated horizon or window, the greedy policy is the smallest good graph."""
    greedy = best.full_memory if is_untuned(design) else greedy_form(design)
    own = frozen_loop(design, greedy if design.optimises else None)
    same = own.design.controller == greedy.design.controller and own.optimises
    policies = {CONTROLLER: greedy if same else own, GREEDY: greedy}
    if is_untuned(design):
        policies[GREEDY] = best.loop()
    return policies | {rule_label(name): rule_policy(design, name) for name in design.rules}


def for_new_units(design: Design) -> dict[str, ClosedLoop]:
    """The greedy policy as `recommend` applies it, any graph that is handed over, and the rules."""
    rules = {rule_label(name): rule_policy(design, name) for name in design.rules}
    if not is_untuned(design):
        return {GREEDY: greedy_form(design)} | rules
    best = BestGraph(design)
    (greedy, nodes), loop = best.advising(), best.loop()
    graph = loop.policy.finite_memory()
    renewals = np.flatnonzero(renewing(design.model)[graph.control])
    if nodes is None or not renewals.size or not design.model.renewed:
        return {GREEDY: greedy} | rules
    # The graph begins with a unit of unknown age, and meets a new one after a node that renews.
    setup = loop.policy.setup._replace(graph=replace(graph, start=int(renewals[0])))
    return {GREEDY: greedy, GRAPH: replace(loop, policy=GraphPolicy(setup))} | rules


def baseline_of(design: Design, stated: str | None) -> str:
    name = stated or design.controller.rule or next(iter(design.rules), None)
    if name is None:
        return CONTROLLER
    if not design.rules:
        raise InputError(f"compare.baseline: there is no rule; add a table [rules.{name}]")
    checks.index_of(name, list(design.rules), "compare.baseline")
    return rule_label(name)
