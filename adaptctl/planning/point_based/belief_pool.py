"""Point-based planning for a moving horizon: every stage is backed up at one pool of beliefs.

The pool comes from walks under the latest plan. It carries over between replans, so that a model
which has moved a little needs only one sweep.
"""

from typing import Any

import numpy as np

from adaptctl._numba.jit import bind, kernel
from adaptctl.arrays import Floats
from adaptctl.planning.point_based.alpha_vectors import (
    AlphaTables,
    Nodes,
    back_up,
    score,
    seed_layer,
)
from adaptctl.planning.point_based.backups import CALL, Backups
from adaptctl.planning.point_based.fast_informed_bound import informed_stages, widest_gap
from adaptctl.planning.point_based.successors import Factors, Images, SparseFactors, spread
from adaptctl.planning.problem import Problem

FIRST_WORK, WARM_WORK = 400_000_000, 30_000_000  # of one sweep
FIRST_SWEEPS = 3
FEWEST = 16
DETOUR, RESTART = 0.2, 0.08  # chances at each step of a walk


@kernel
def _back_up_all(
    steps: SparseFactors,
    images: Images,
    nodes: Nodes,
    tables: AlphaTables,
    beliefs: Floats,
    stage: int,
    layer: int,
) -> None:
    """Fill one of two layers, from the other."""
    first: Any = np.int64(0)  # a literal would compile `score` again
    pairs = images.total.size - 1
    for b in range(len(beliefs)):
        spread(steps, images, stage, beliefs[b])
        score(tables, images, layer, pairs, pairs + 1)
        score(tables, images, 1 - layer, first, pairs)
        back_up(steps, images, nodes, tables, stage, layer, 1 - layer, tables.node.shape[1])


@kernel
def _walk_on(
    steps: SparseFactors,
    images: Images,
    nodes: Nodes,
    tables: AlphaTables,
    draws: Floats,
    out: Floats,
    layer: int,
) -> None:
    first: Any = np.int64(0)
    controls, pairs, states = images.immediate.size, images.total.size - 1, out.shape[1]
    for k in range(len(out)):
        restart, detour, pick, draw = draws[k, 0], draws[k, 1], draws[k, 2], draws[k, 3]
        sigma, cornered = out[k], restart < RESTART and draw >= 0.5
        for i in range(states):
            sigma[i] = i == int(pick * states) if cornered else 1 / states
        if restart < RESTART:
            continue
        spread(steps, images, first, out[max(k - 1, 0)])
        control = int(pick * controls)
        if layer >= 0 and detour >= DETOUR:
            score(tables, images, layer, pairs, pairs + 1)
            control = nodes.control[tables.node[layer, tables.choice[layer, pairs]]]
        pair, end = control * pairs // controls, (control + 1) * pairs // controls
        wanted, total = (1 - draw) * images.total[pair:end].sum(), images.total[pair]
        while total < wanted and pair + 1 < end:
            pair += 1
            total += images.total[pair]
        for i in range(states):
            sigma[i] = 0.0
        for e in range(images.start[pair], images.start[pair + 1]):
            sigma[images.state[e]] = images.mass[e] / images.total[pair]


class Sweeper:
    """Results depend only on the model, `pool` and the arguments of `plan`."""

    def __init__(self, problem: Problem, pool: Floats) -> None:
        self._problem, self._pool = problem, pool
        self._factors = Factors(problem)
        self._backups = Backups(problem, self._factors, 2, len(pool), 2 * len(pool))
        state = self._factors.steps, self._factors.images, self._backups.nodes, self._backups.tables
        self._back_up_all = bind(_back_up_all, state, pool, 0, 0)
        self._walk_on = bind(_walk_on, state, pool, pool, 0)

    def plan(self, done: int, exact: Floats, earlier_plans: int) -> tuple[Floats, float]:
        """W_{K-1} and its gap, from the exact W_done, which has no more vectors than the pool."""
        problem, random = self._problem, np.random.default_rng(earlier_plans)
        self._factors.refresh()
        stages = range(1, problem.horizon - done)
        pool = self._pool[: self._affordable(WARM_WORK if earlier_plans else FIRST_WORK, stages)]
        if not earlier_plans:
            self._walk(self._pool, random, layer=None)
        for _ in range(1 if earlier_plans else FIRST_SWEEPS):
            layer = self._sweep(stages, exact, np.unique(pool, axis=0).copy())
            vectors = self._backups.tables.vectors[layer, :, : self._backups.tables.filled[layer]]
            renewed = random.random(len(pool)) < (0.125 if earlier_plans else 0.5)
            pool[renewed] = self._walk(pool[renewed], random, layer)
        vectors = vectors.T.copy()
        below = informed_stages(problem, stages, exact, self._factors)[0]
        return vectors, widest_gap(problem.scale, vectors, below)

    def _affordable(self, work: int, stages: range) -> int:
        """How many beliefs: a backup has a fixed price, and a price for each vector ahead."""
        steps = self._factors.steps
        counts = np.arange(FEWEST, len(self._pool) + 1)
        links, moves = steps.link_state.size, steps.move_middle.size
        prices = len(stages) * counts * (4 * CALL + moves + links + links * counts // 6)
        return FEWEST + max(0, int(prices.searchsorted(work)) - 1)

    def _sweep(self, stages: range, exact: Floats, beliefs: Floats) -> int:
        """Two layers take turns, each with its half of the nodes. Gives the one filled last."""
        backups, layer = self._backups, 0
        backups.nodes.size[0], backups.tables.choice[:] = 0, 0
        seed_layer(backups.nodes, backups.tables, layer, exact, np.zeros(len(exact), np.int64))
        for stage in reversed(stages):
            layer = 1 - layer
            backups.nodes.size[0], backups.tables.filled[layer] = layer * len(self._pool), 0
            backups.tables.choice[layer] = 0
            self._back_up_all(beliefs, stage, layer)
        return layer

    def _walk(self, out: Floats, random: np.random.Generator, layer: int | None) -> Floats:
        """Fill `out` from walks that start at the uniform belief, as windows do, or at a corner.

        Without the layer of a plan to follow, the controls are random.
        """
        self._walk_on(random.random((len(out), 4)), out, -1 if layer is None else layer)
        return out
