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
        back_up(steps, images, nodes, tables, stage, layer, 1 - layer, tables.scores.size)


class Sweeper:
    """Results depend only on the model, `pool` and the arguments of `plan`."""

    def __init__(self, problem: Problem, pool: Floats) -> None:
        self._problem, self._pool = problem, pool
        self._factors = Factors(problem)
        self._backups = Backups(problem, self._factors, 2, len(pool), 2 * len(pool))
        state = self._factors.steps, self._factors.images, self._backups.nodes, self._backups.tables
        self._back_up_all = bind(_back_up_all, state, pool, 0, 0)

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
        below = informed_stages(problem, stages, exact)[0]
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
        backups, states = self._backups, self._backups.states
        sigma = uniform = np.full(states, 1 / states)
        for k, (restart, detour, pick, draw) in enumerate(random.random((len(out), 4)).tolist()):
            if restart < RESTART:
                sigma = uniform if draw < 0.5 else np.eye(1, states, int(pick * states))[0]
            else:
                backups.look(0, layer or 0, sigma)
                if layer is None or detour < DETOUR:
                    control = int(pick * backups.controls)
                else:
                    control = backups.planned_control(layer)
                sigma = backups.draw_image(control, draw)
            out[k] = sigma
        return out
