"""The episodes of a comparison, in words."""

from adaptctl.analysis.comparison.parts import Episodes, Flips
from adaptctl.results.comparison.result import StoredComparison
from adaptctl.results.digits import column_of
from adaptctl.results.findings import Section, number
from adaptctl.wording import some_of

MAX_STATES = 3  # whose flips are printed


def episode_sections(result: StoredComparison) -> list[Section]:
    episodes = result.episodes
    if episodes is None:
        return []
    start = "a new unit" if episodes.of_new_unit else "the start"
    heading = f"Episodes of {episodes.steps:,} steps from {start}"
    if episodes.skipped:
        advice = "Left out, since planning them would be slow. Set compare.episode_steps to ask."
        return [Section(heading, [advice])]
    return [
        _totals(heading, episodes, result.discount, result.bound_tolerance),
        *_flips(episodes.flips),
    ]


def _totals(heading: str, episodes: Episodes, discount: float, tie: float) -> Section:
    total = f"total cost, discounted by {discount:g} a step," if discount < 1 else "total cost"
    sentences = [
        f"Each policy's {total} under each gamma's criterion (exact; gamma inf is the mean), and "
        f"its spread in {episodes.count:,} simulated episodes."
    ]
    if gaps := [row.gap for row in episodes.policies if row.gap is not None]:
        sentences.append(
            f"The plans are approximate: each is within {number(max(gaps), 2)} of its gamma's best."
        )
    columns = ["policy", *(f"gamma {number(gamma)}" for gamma in episodes.gammas)]
    policies, tie = episodes.policies, tie * episodes.steps
    criteria = [
        column_of([row.criteria[k] if row.criteria else None for row in policies], 4, tie)
        for k in range(len(episodes.gammas))
    ]
    rows = []
    for row, *cells in zip(policies, *criteria, strict=True):
        spread = column_of([row.quantiles[q] for q in ("0.05", "0.5", "0.95")], 3, tie)
        rows.append([row.name, *cells, number(row.standard_deviation, 3), *spread])
    return Section(heading, sentences, [*columns, "s.d.", "5%", "median", "95%"], rows)


def flipping_states(flips: list[Flips]) -> list[str]:
    """The first few states whose probability changes the decision."""
    states = dict.fromkeys(flip.state for flip in flips if len(flip.stretches) > 1)
    return list(states)[:MAX_STATES]


def _chance(chance: float) -> str:
    return number(chance) if chance < 0.999 else f"1 - {number(1 - chance, 3)}"


def _flips(flips: list[Flips]) -> list[Section]:
    heading, states = "Where the first decision flips", flipping_states(flips)
    if not states:
        return (
            [Section(heading, ["It is the same at every belief that was tried."])] if flips else []
        )
    rows = []
    for state in states:
        for flip in (flip for flip in flips if flip.state == state):
            *early, last = flip.stretches
            parts = [f"{part.control} up to {_chance(part.high)}" for part in early]
            ending = f", then {last.control}" if early else f"always {last.control}"
            rows.append([state, number(flip.gamma), some_of(parts) + ending])
    sentence = "As one state's probability rises from 0 to 1, with the others in proportion."
    return [Section(heading, [sentence], ["state", "gamma", "best first control"], rows)]
