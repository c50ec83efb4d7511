"""Episodes of a plan, many at once."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from adaptctl.analysis.solving.contract import Question
from adaptctl.arrays import Bools, Floats, Ints
from adaptctl.errors import InputError

MAX_STEPS, BLOCK_ENTRIES = 100_000, 4_000_000
FADED = 1e-6  # the discount at which an endless episode stops

# From the step, the last memories and the last outputs (at first the states): controls, memories.
Follower = Callable[[int, Any, Ints], tuple[Ints, Any]]


def _drawn(random: np.random.Generator, laws: Floats) -> Ints:
    """One from each row."""
    sums = laws.cumsum(axis=1)
    return (sums < (1 - random.random((len(laws), 1))) * sums[:, -1:]).sum(axis=1)


def along_graph(controls: Ints, successor: Ints, start: int = 0) -> Follower:
    def follow(step: int, node: Ints, output: Ints) -> tuple[Ints, Ints]:
        node = successor[node, output] if step else np.full(len(node), start)
        return controls[node], node

    return follow


def _episode_steps(question: Question) -> int:
    steps, discount = question.horizon, question.costs.discount
    if math.isinf(steps):
        steps = math.ceil(math.log(FADED) / math.log(discount)) if discount > 0 else 1
    if steps > MAX_STEPS:
        raise InputError(f"an episode would take {steps:,} steps; the limit is {MAX_STEPS:,}")
    return int(steps)


def episode_costs(
    question: Question,
    follow: Follower,
    ended: Bools,
    belief: Floats,
    episodes: int,
    seed: int,
    width: int = 1,
) -> Floats:
    """`follow` takes `width` numbers for each episode."""
    model, costs, random = question.model, question.costs, np.random.default_rng(seed)
    move, endless = model.moves.sampler(), math.isinf(question.horizon)
    until_the_end = endless and costs.discount == 1
    steps = MAX_STEPS if until_the_end else _episode_steps(question)
    totals, block = np.zeros(episodes), max(1, BLOCK_ENTRIES // max(width, *model.emission.shape))
    for total in np.split(totals, range(block, episodes, block)):
        state = output = memory = _drawn(random, np.tile(belief, (len(total), 1)))
        for step in range(steps):
            if endless and ended[state].all():
                break
            control, memory = follow(step, memory, output)
            after = move(control, state, 1 - random.random(len(total)))
            output = _drawn(random, model.emission[control, after])
            total += costs.discount**step * costs.at(control, state, after, output)
            state = after
        if until_the_end and not ended[state].all():
            raise InputError(f"an episode did not end within the limit of {MAX_STEPS:,} steps")
        total += 0.0 if endless else costs.discount**steps * costs.final[state]
    return totals
