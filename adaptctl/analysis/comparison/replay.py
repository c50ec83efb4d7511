"""What policies would have cost on the units of a log, with no trust in the model.

A unit that the log loses sight of passes its weight to those still in view (Kaplan and Meier).
Intervals are from the Bayesian bootstrap over units.
"""

import math
from collections.abc import Mapping

import numpy as np

from adaptctl.analysis.comparison.lives import NEVER, Lives, NotReplayable, Outcomes, Stops
from adaptctl.analysis.comparison.parameter_uncertainty import central
from adaptctl.analysis.comparison.parts import BEST_AGE, GREEDY, TO_THE_END, Replay, ReplayedPolicy
from adaptctl.analysis.objective import Objective
from adaptctl.arrays import Bools, Floats, Ints

MOST_AGES = 300  # that are tried
OUT_OF_SIGHT = 0.2  # the largest share of units that may outlast all that the log follows
DRAWS, DRAWN_WEIGHTS = (200, 4000), 2_000_000


def folds_of(ended: Bools, count: int) -> Ints:
    """For each sequence. They are dealt in turn, those that ran to their end first."""
    return np.argsort(np.argsort(~ended, kind="stable")) % count


def _shares(outcomes: Outcomes, weights: Floats) -> Floats:
    """Of each life (..., lives). Those that outlast the log keep theirs."""
    order = np.argsort(outcomes.time, kind="stable")
    weights, time, known = weights[..., order], outcomes.time[order], outcomes.known[order]
    lost = ~known & (time < time[known].max(initial=0.0))
    in_view = weights[..., ::-1].cumsum(axis=-1)[..., ::-1]
    gain = np.ones_like(weights)
    gain[..., lost] = in_view[..., lost] / in_view[..., np.flatnonzero(lost) + 1]
    shares = np.empty_like(weights)
    shares[..., order] = weights * gain.cumprod(axis=-1) * ~lost
    return shares


def _value(outcomes: Outcomes) -> float:
    """NaN where the log stops too soon to tell."""
    shares = _shares(outcomes, np.ones(len(outcomes.cost)))
    if shares[~outcomes.known].sum() > OUT_OF_SIGHT * shares.sum():
        return math.nan
    cost, span = float(shares @ outcomes.cost), float(shares @ outcomes.span)
    return cost / span if span else math.inf


def best_age_rules(lives: Lives, parts: list[Bools], per_step: bool) -> list[tuple[float, int]]:
    """On each part of the lives, the age and the control that cost least; inf is for never."""
    ages = np.arange(1, lives.length.max() + 1)
    if len(ages) > MOST_AGES:  # the cost jumps just past the length of a life
        ranks = np.linspace(0, 1, MOST_AGES // 2)
        lengths = np.quantile(lives.length, ranks**2, method="lower")
        ages = np.union1d(lengths, np.geomspace(1, ages[-1], MOST_AGES // 2).astype(np.int64))
    rules = [
        (a, u) for a in [math.inf, *ages.tolist()] for u in np.flatnonzero(lives.is_stop).tolist()
    ]
    values = np.empty((len(rules), len(parts)))
    for k, rule in enumerate(rules):
        outcomes = lives.outcomes(lives.stops_at_age(*rule), per_step)
        values[k] = [_value(Outcomes._make(field[part] for field in outcomes)) for part in parts]
    return [rules[k] for k in np.where(np.isnan(values), np.inf, values).argmin(axis=0)]


def _drawn(lives: Lives, outcomes: Mapping[str, Outcomes], seed: int) -> dict[str, Floats]:
    """Each policy's value (cases, draws), on the same weights for all.

    The cases are the log as it is; with one failure more, as in Clopper and Pearson's
    interval; and where units that were renewed, or that outlast the log, were about to fail too.
    """
    rng, found = np.random.default_rng(seed), {name: list[Floats]() for name in outcomes}
    count = int(np.clip(DRAWN_WEIGHTS // len(lives), *DRAWS))
    for block in np.array_split(range(count), min(count, 1 + count * len(lives) // DRAWN_WEIGHTS)):
        weights = rng.exponential(size=(len(block), len(lives)))
        for name, own in outcomes.items():
            unseen, cases = rng.exponential(size=len(block)), []
            failing = np.where(own.known, own.cost, lives.failing)
            worst = own._replace(cost=failing, known=own.known | lives.cut_short)
            for case, more in ((own, 0.0), (own, unseen), (worst, unseen)):
                shares = _shares(case, weights)
                cost = shares @ case.cost + more * lives.failing.mean()
                cases.append(cost / (shares @ case.span + more * case.span.mean()))
            found[name].append(np.array(cases))
    return {name: np.hstack(blocks) for name, blocks in found.items()}


def _interval(estimate: float, cases: Floats, level: float) -> tuple[float, float]:
    ends = [estimate, *(end for draws in cases for end in central(draws, level))]
    return min(ends), max(ends)


def replayed(
    lives: Lives,
    stops: Mapping[str, Stops],
    descriptions: Mapping[str, str],
    fold: Ints,
    objective: Objective,
    baseline: str,
    level: float,
    seed: int,
    refits: int | None,
    of_the_fit: bool,
) -> Replay:
    """Beside these policies stands the age rule that is best outside each life's `fold`."""
    per_step, folds = not objective.is_sum, np.unique(fold)
    whole = np.ones(len(lives), bool)
    (age, control), *chosen = best_age_rules(lives, [whole, *(fold != k for k in folds)], per_step)
    by_age = np.empty((2, len(lives)), np.int64)
    for k, rule in zip(folds, chosen, strict=True):
        by_age[:, fold == k] = np.array(lives.stops_at_age(*rule))[:, fold == k]
    stops = {**stops, BEST_AGE: Stops(*by_age), TO_THE_END: Stops(*np.full_like(by_age, NEVER))}
    names = lives.model.controls
    descriptions = {
        **descriptions,
        BEST_AGE: f"{names[control]} at age {age:,}"
        if age < math.inf
        else "no age is better than never",
        TO_THE_END: f"always {names[lives.run]}",
    }
    outcomes = {name: lives.outcomes(own, per_step) for name, own in stops.items()}
    values = {name: _value(own) for name, own in outcomes.items()}
    outcomes = {name: own for name, own in outcomes.items() if lives.is_finite(values[name])}
    if not {GREEDY, BEST_AGE} <= outcomes.keys():
        forbidden = not math.isnan(values[GREEDY] + values[BEST_AGE])
        raise NotReplayable(
            "a policy's cost on it is infinite"
            if forbidden
            else "too many units were renewed, or still run, before a policy would stop them"
        )
    drawn, baseline = _drawn(lives, outcomes, seed), baseline if baseline in outcomes else BEST_AGE
    policies = [
        ReplayedPolicy(
            name=name,
            description=descriptions[name],
            value=values[name],
            interval=_interval(values[name], drawn[name], level),
            greedy_saving=(saving := values[name] - values[GREEDY]),
            greedy_saving_interval=_interval(saving, drawn[name] - drawn[GREEDY], level),
            stopped=int(own.stopped.sum()),
            ended=int((own.known & ~own.stopped).sum()),
            censored=int((~own.known).sum()),
        )
        for name, own in outcomes.items()
    ]
    return Replay(
        criterion=objective.neutral.name,
        units=len(lives),
        ended=int(lives.failed.sum()),
        cut_short=int(lives.cut_short.sum()),
        folds=len(folds),
        refits=refits,
        of_the_fit=of_the_fit,
        best_age=age,
        baseline=baseline,
        policies=policies,
        left_out=[name for name in descriptions if name not in outcomes],
        costs_are_inferred=lives.costs_are_inferred,
    )
