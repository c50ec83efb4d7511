"""Frankpitt and Baras's Lemma 2: whether the joint chain is primitive, or at least ergodic."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from adaptctl.arrays import Bools
from adaptctl.markov.chain import Chain
from adaptctl.markov.classes import Classes, find_classes
from adaptctl.model.large import is_large
from adaptctl.model.model import Model
from adaptctl.wording import some_of

MAX_EXPONENT_STATES = 1500


@dataclass(frozen=True)
class PlantVerdict:
    """What holds for every window and every policy that gives each control some probability."""

    primitive: bool
    closed: tuple[tuple[int, ...], ...]  # the plant's states in each closed class
    periods: tuple[int, ...]
    obstacles: tuple[str, ...]  # why the joint chain is not primitive, in the user's names

    @property
    def ergodic(self) -> bool:
        return self.periods == (1,)


def _plant_classes(model: Model) -> Classes:
    """Of the graph with an edge i -> j wherever some control can move the plant from i to j."""
    size, (_, i, j) = len(model.states), model.moves.indices()
    source, target = np.divmod(np.unique(i * size + j), size)
    first, ones = source.searchsorted(np.arange(size + 1)), np.ones(len(target))
    return find_classes(Chain.stored(first, target, ones, ones))


@lru_cache(maxsize=4)
def plant_verdict(model: Model) -> PlantVerdict:
    """The joint chain has the closed classes and periods of the plant's graph.

    It is primitive when that graph is, and every state can follow every (control, output) pair.
    """
    classes = _plant_classes(model)
    labels = classes.closed_in_order()
    closed = [tuple(classes.members(label).tolist()) for label in labels]
    periods = classes.period[labels].tolist()
    obstacles = [*_graph_obstacles(model, closed, periods), *_pair_obstacles(model)]
    return PlantVerdict(not obstacles, tuple(closed), tuple(periods), tuple(obstacles))


def listed(names: Sequence[str]) -> str:
    """Quoted names for a sentence."""
    return some_of([f"'{name}'" for name in names])


def _graph_obstacles(model: Model, closed: list[tuple[int, ...]], periods: list[int]) -> list[str]:
    groups = [listed([model.states[i] for i in states]) for states in closed]
    obstacles = []
    if len(closed) > 1:
        obstacles.append(
            f"The plant has {len(closed)} groups of states that no control can leave: "
            f"{'; '.join(groups[:4])}{'; ...' if len(groups) > 4 else ''}."
        )
    if passing := sorted(set(range(len(model.states))).difference(*closed)):
        names = listed([model.states[i] for i in passing])
        obstacles.append(f"Sooner or later the plant leaves {names} for good.")
    cycles = [(group, period) for group, period in zip(groups, periods, strict=True) if period > 1]
    obstacles += [
        f"Among {group} the plant can return to a state only after a multiple of {period} steps."
        for group, period in cycles[:4]
    ]
    return obstacles


def _pair_obstacles(model: Model) -> list[str]:
    obstacles = []
    if len(unreached := np.argwhere(model.moves.arrivals() == 0)):
        u, j = unreached[0]
        obstacles.append(
            f"Control '{model.controls[u]}' never leads to state '{model.states[j]}'"
            f"{_likewise(len(unreached))}, so some joint states cannot occur."
        )
    if len(silent := np.argwhere(model.sensing.emission == 0)):
        u, j, y = silent[0]
        after = f" after control '{model.controls[u]}'" if len(model.sensing.emission) > 1 else ""
        obstacles.append(
            f"State '{model.states[j]}' never gives output '{model.outputs[y]}'{after}"
            f"{_likewise(len(silent))}, so some joint states cannot occur."
        )
    return obstacles


def _likewise(count: int) -> str:
    return f" (one of {count:,} such cases)" if count > 1 else ""


def window_exponent(model: Model, window: int) -> int | None:
    """The least n with T^n > 0, for a primitive chain in which every control can be drawn.

    The last `window` controls are dictated by the target, and those before them are free. So
    collect the sets of states from which some dictated controls lead to some state, and count the
    free steps after which every start meets every such set. None if the sets are too many.
    """
    if is_large(model):
        return None
    moves = (model.transition > 0).astype(np.float32)
    if len(model.controls) * len(model.outputs) == 1:
        return matrix_exponent(moves[0] > 0)
    if moves.all():
        return window
    sets = np.eye(len(model.states), dtype=bool)
    for _ in range(window):
        if moves.size * sets.shape[1] > 1e10 or sets.size * len(moves) > 2e7:
            return None
        earlier = np.unique(np.hstack(list(moves @ sets > 0)), axis=1)
        if np.array_equal(earlier, sets):
            break
        sets = earlier
    free = _steps_to_meet(moves.sum(axis=0) > 0, sets)
    return None if free is None else window + free


def matrix_exponent(pattern: Bools) -> int | None:
    """The least n with T^n > 0, for a primitive matrix; None if it is too large to square."""
    more = _steps_to_meet(pattern, pattern)
    return None if more is None else 1 + more


def _steps_to_meet(pattern: Bools, sets: Bools) -> int | None:
    """The least n with pattern^n @ sets > 0, by doubling and then halving."""

    def product(left: Bools, right: Bools) -> Bools:
        return left.astype(np.float32) @ right.astype(np.float32) > 0

    if sets.all():
        return 0
    if len(pattern) > MAX_EXPONENT_STATES:
        return None
    squares = [pattern]
    while not product(squares[-1], sets).all():
        squares.append(product(squares[-1], squares[-1]))
    short = 0
    for k in reversed(range(len(squares) - 1)):
        if not (further := product(squares[k], sets)).all():
            sets, short = further, short + 2**k
    return short + 1
