"""A diagnosis in words: is the chain ergodic, what does it cost, and how sure is each figure."""

import math
from typing import Any

from adaptctl.analysis.ergodicity.primitivity import listed
from adaptctl.results.diagnosis import learning_words as learning
from adaptctl.results.diagnosis.result import ClassFigures, FilterFigures, StoredChain, StoredLoop
from adaptctl.results.findings import FORBIDDEN_NOTE, Findings, Section, number, sense_note
from adaptctl.results.reach import reach_words
from adaptctl.wording import some_of

FIGURES = {
    "average_cost": "average cost a step",
    "asymptotic_variance": "asymptotic variance",
    "risk_sensitive_rate": "risk-sensitive rate",
    "second_eigenvalue": "second eigenvalue (modulus)",
    "invariant_law": "stationary distribution",
    "chance": "chance of each class",
}


def findings(found: StoredChain) -> Findings:
    loop = found if isinstance(found, StoredLoop) else None
    verdict = [*_ergodicity(found, loop), *_cost(found, loop), *_slowness(loop)]
    verdict += _caveats(found, loop)
    sections = [Section("Verdict", verdict)]
    if loop and loop.learning:
        sections = [Section("Verdict", verdict + learning.verdict(loop.learning))]
        sections += learning.sections(loop.learning)
    sections += [*_long_run(found), _structure(found, loop)]
    sections += [*_classes(found), *_sensitivities(found)]
    if loop:
        sections += [_filter(loop.filter), _settings(loop)]
    return Findings(found.title, sections)


def _ergodicity(found: StoredChain, loop: StoredLoop | None) -> list[str]:
    subject = "The loop" if loop else "The chain"
    if loop and loop.departures:
        subject = "Without the departures below, the loop"
    periods, skipped = found.class_periods or [], loop and loop.not_analysed
    if loop and loop.primitive is None:
        why = "" if loop.window == "full" else ": only the whole graph decides a greedy loop"
        return [f"There is no verdict on ergodicity{why}.", str(skipped)]
    if found.primitive:
        verdict = "is ergodic: it is primitive, so it forgets where it started"
    elif found.ergodic:
        verdict = (
            "is not primitive, but it is ergodic all the same: it settles into one closed class "
            "of states, and forgets where it started"
        )
    elif len(periods) == 1:
        verdict = (
            f"is not ergodic: it cycles with period {periods[0]:,}. Averages over time still "
            "settle, wherever it starts"
        )
    else:
        verdict = (
            f"is not ergodic: it has {len(periods):,} closed classes of states, and its long run "
            "depends on which one it falls into"
        )
    sentences = [f"{subject} {verdict}.", *(loop.obstacles if loop else ())]
    if len(periods) > 1 and found.reachable_classes == 1:
        sentences.insert(1, "From its own start, only one of them can be reached.")
    if loop and loop.underflow:
        sentences.append(
            "Some probabilities are too small for floating point, so in a run they are 0. The "
            "figures describe that chain, whose classes and transient states may differ."
        )
    return sentences + ([f"No figures were computed. {skipped}"] if skipped else [])


def _half_width(found: StoredChain, steps: int) -> str:
    return number(1.96 * math.sqrt(found.asymptotic_variance / steps), 2)


def _cost(found: StoredChain, loop: StoredLoop | None) -> list[str]:
    if math.isnan(found.average_cost):
        return []
    cost = f"It costs {number(found.average_cost)} a step in the long run"
    if "average_cost" in found.unconverged:
        cost += f", give or take {number(found.errors['average_cost'], 2)}"
    sense = sense_note(bool(loop and loop.costs_are_negated_rewards))
    if loop and loop.forbidden:
        return [f"{cost}.", FORBIDDEN_NOTE]
    if loop and loop.ends_in:
        return [
            f"{cost}, but nothing is paid once an episode has ended in {listed(loop.ends_in)}. "
            f"`compare` gives what an episode costs.{sense}"
        ]
    if found.reach and found.reach.run_cost is not None:
        return [f"{cost}, but {reach_words(found.reach)}.{sense}"]
    if (found.reachable_classes or 0) > 1:
        return [f"{cost}, on average over the classes; any one run pays its own class's.{sense}"]
    steps = loop.steps if loop else 0
    if _settling_steps(found) * 10 > steps or "asymptotic_variance" in found.unconverged:
        return [f"{cost}.{sense}"]
    within = f"The mean of {steps:,} steps falls within {_half_width(found, steps)} of that"
    return [f"{cost}. {within} in 95% of runs.{sense}"]


def _settling_steps(found: StoredChain) -> float:
    """Roughly; inf where a figure that would tell is unknown."""
    main = found.classes[0]
    steps = found.transient_steps + (main.mixing_time if main.period == 1 else main.period)
    return math.inf if math.isnan(steps) else steps


def _slowness(loop: StoredLoop | None) -> list[str]:
    if not loop or not loop.classes or (loop.reach and loop.reach.run_cost is not None):
        return []
    if (needed := _settling_steps(loop)) * 10 <= loop.steps:
        return []
    takes = f"about {number(needed, 2)} steps" if needed < math.inf else "too long to measure"
    return [f"Settling takes {takes}, so a run of {loop.steps:,} steps may not show the long run."]


def _caveats(found: StoredChain, loop: StoredLoop | None) -> list[str]:
    sentences = []
    if found.unconverged:
        sentences.append(
            f"Not converged: the {some_of([FIGURES[name] for name in found.unconverged])}. "
            "The chain mixes too slowly for its size; the error of each figure is shown beside it."
            + (" A shorter window can be solved exactly." if loop else "")
        )
    if loop and not loop.exact:
        sentences.append(
            f"The plan is approximate (point-based), proven within {number(loop.gap)} of "
            "the best. The figures are those of the policy that it gives."
        )
    if loop and loop.departures:
        sentences.append(
            "This scenario departs from the joint chain's assumptions, and the figures leave that "
            "out. " + " ".join(loop.departures)
        )
    return sentences


def _error(value: Any, word: str = "at most") -> str:
    return "round-off" if value == 0 else f"{word} {number(value, 1)}"


def _mixing_time(closed: ClassFigures) -> str:
    if closed.period > 1:
        return "never"
    if math.isnan(closed.mixing_time):
        return "too long to measure"
    word = {"exact": "", "lower bound": "at least ", "extrapolated": "about "}
    return f"{word[closed.mixing_time_is]}{number(closed.mixing_time)}"


def _long_run(found: StoredChain) -> list[Section]:
    if not found.classes:
        return []
    main, errors = found.classes[0], found.errors
    names = FIGURES | {"risk_sensitive_rate": f"risk-sensitive rate, gamma {number(found.gamma)}"}
    rows = [
        [names[key], number(getattr(found, key, ""), 7), _error(error)]
        for key, error in errors.items()
    ]
    sentences = []
    if len(found.classes) == 1:
        guessed = _error(main.errors["second_eigenvalue"], "about")
        rows += [
            [names["second_eigenvalue"], number(main.second_eigenvalue, 7), guessed],
            ["mixing time (steps to a distance of 1/4)", _mixing_time(main), ""],
            ["stationary distribution", f"by {main.method}", _error(main.errors["invariant_law"])],
        ]
        laws = main.marginals or {"likeliest states": main.likeliest}
        sentences = [f"{part.capitalize()}: {_shares(law)}." for part, law in laws.items()]
    settling = _settling_steps(found)
    if found.has_costs and settling < math.inf:
        shortest = 10 ** math.ceil(math.log10(max(1000, 10 * settling)))
        lengths = [shortest * 100**k for k in range(3)]
        bars = [
            f"±{_half_width(found, n)} for {number(n if n < 10**15 else float(n))}" for n in lengths
        ]
        sentences.append(f"95% error bars of a settled run's mean cost: {', '.join(bars)} steps.")
    return [Section("Long run", sentences, ["figure", "value", "error"], rows)] if rows else []


def _shares(law: dict[str, float], most: int = 8) -> str:
    present = sorted((item for item in law.items() if item[1] > 0), key=lambda item: -item[1])
    return some_of([f"{name} {100 * share:.3g}%" for name, share in present], most)


def _structure(found: StoredChain, loop: StoredLoop | None) -> Section:
    rows = [["joint states" if loop else "states", number(found.joint_states)]]
    if loop:
        hypotheses = loop.hypotheses
        parts = ("transition", "emission", "policy")
        least = ", ".join(f"{part} {number(getattr(hypotheses, part), 3)}" for part in parts)
        delta = "" if hypotheses.delta is None else f", with delta {number(hypotheses.delta, 3)}"
        if hypotheses.delta == 0:
            delta = ", with a delta below floating point"
        verdict = f"hold{delta}" if hypotheses.hold else "do not hold"
        rows.append(["hypotheses of Frankpitt and Baras's Lemma 2", verdict])
        rows.append(["least probabilities", least])
    if found.primitive:
        exponent, bound = found.exponent, loop and loop.exponent_bound
        shown = "too costly to find" if exponent is None else number(exponent)
        rows.append(["exponent", f"{shown} (that lemma's bound is {bound})" if bound else shown])
    if periods := found.class_periods:
        rows.append(["closed classes", number(len(periods))])
        rows.append(["periods", some_of([number(period) for period in periods], 12)])
    if found.transient_count:
        examples = "; ".join(found.transient_examples[:2])
        rows.append(["transient states", f"{found.transient_count:,}, such as {examples}"])
        rows.append(["mean steps among them", number(found.transient_steps)])
    return Section("Structure", [], [], rows)


def _classes(found: StoredChain) -> list[Section]:
    if len(found.classes) < 2:
        return []
    keys = ["average_cost", "asymptotic_variance", "risk_sensitive_rate"] if found.has_costs else []
    columns = ["class", "chance", "size", "period", *["cost", "variance", "rate"][: len(keys)]]
    sentences, rows = ["The chance is that of ending in the class, from the start."], []
    for closed in found.classes:
        shown = ("number", "chance", "states", "period", *keys, "second_eigenvalue")
        rows.append([*(number(getattr(closed, key)) for key in shown), _mixing_time(closed)])
        laws = closed.marginals or {"states": closed.likeliest}
        mostly = "; ".join(f"{part} {_shares(laws[part], 3)}" for part in list(laws)[:2])
        unmet = [
            f" Its {FIGURES[key]} may be off by {number(closed.errors[key], 1)}."
            for key in closed.unconverged
        ]
        sentences.append(f"Class {closed.number}: {mostly}.{''.join(unmet)}")
    return [Section("Closed classes", sentences, [*columns, "eigenvalue", "mixing"], rows)]


def _sensitivities(found: StoredChain) -> list[Section]:
    if not found.classes or not (listed := found.classes[0].sensitivities):
        return []
    if not any(abs(row.cost) > 0 or row.law != 0 for row in listed):
        return []
    keys = ["value", "cost", "law"] if found.has_costs else ["value", "law"]
    sentence = (
        "The change for each unit of a parameter, the largest first; the rest of its row gives way "
        "in proportion. The distribution's is in total variation."
    )
    if isinstance(found, StoredLoop):
        sentence += " The policy stays fixed."
    if len(found.classes) > 1:
        sentence += f" This is class {found.classes[0].number}."
    rows = [[row.parameter, *(number(getattr(row, key)) for key in keys)] for row in listed]
    for cells, row in zip(rows, listed, strict=True):
        if row.law_error > 0.01 * row.law + 1e-9:
            cells[-1] += f" ± {number(row.law_error, 1)}"
    return [Section("Sensitivities", [sentence], ["parameter", *keys], rows)]


def _filter(found: FilterFigures) -> Section:
    coefficients = some_of([f"{u} {number(value, 3)}" for u, value in found.birkhoff.items()])
    sentences = [f"Birkhoff's contraction coefficients (1 promises nothing): {coefficients}."]
    if found.runs:
        gap, steps = number(found.last_gap, 2), found.steps
        forgets = f"still differ by {gap} after {steps} steps"
        if found.forgotten_after is not None:
            forgets = f"agree to 0.01 within {found.forgotten_after} steps"
        moved = found.continuity
        blurs = ", ".join(
            f"{number(distance, 2)} at {blur:g}"
            for blur, distance in zip(moved["blur"], moved["wasserstein"], strict=True)
        )
        sentences += [
            f"In {found.runs:,} simulated runs, filters started sure of '{found.starts[0]}' "
            f"and of '{found.starts[1]}' {forgets}, closing by a factor of "
            f"{number(found.rate, 3)} a step (Frankpitt and Baras's Proposition 5).",
            f"Once settled, the filter gives its likeliest state {found.mean_confidence:.0%} on "
            f"average. Blurring the model moves its distribution by a Wasserstein distance of "
            f"{blurs} (Frankpitt and Baras's Proposition 8).",
        ]
    else:
        sentences.append("Forgetting was not measured: the joint chain or the model is too large.")
    if (frequencies := found.frequencies) and frequencies["gain"] == "decreasing":
        sentences.append("Z and Gamma contract by 1 - 1/(n + 10) at the n-th use of each part.")
    elif frequencies:
        slowest = [max(frequencies[part].values()) for part in ("controls", "outputs")]
        sentences.append(
            f"Z and Gamma contract by {number(1 - frequencies['gain'])} at each use; their slowest "
            f"parts by {slowest[0]:.6g} and {slowest[1]:.6g} a step."
        )
    return Section("The filter", sentences)


def _settings(found: StoredLoop) -> Section:
    rows = [["controller", found.design_words()]]
    if instead := found.baseline_words():
        rows.append(["in its place", instead])
    at = "true" if found.method == "informed" else found.at
    known = {"true": "the true model", "guess": "the first guess", "a given model": at}
    planned = known.get(at, f"the final estimate of {at}")
    rows.append(["planned on" if found.plans else "filtered with", planned])
    if found.family != "categorical":
        rows.append(["output cells", some_of(list(found.outputs))])
    return Section("Settings", [], [], rows)
