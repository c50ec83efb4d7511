"""What each policy of a comparison saves against another, and how sure that is."""

from adaptctl.analysis.closed_loop import ClosedLoop, Figures, least_difference
from adaptctl.analysis.comparison.parameter_uncertainty import (
    Drawn,
    Replan,
    affordable_plants,
    central,
    on_plants,
    optimism,
)
from adaptctl.analysis.comparison.parts import (
    CONTROLLER,
    GREEDY,
    ComparedPolicy,
    GreedySaving,
    PlantDraws,
    Saving,
)
from adaptctl.analysis.comparison.settings import CompareSettings
from adaptctl.analysis.objective import Objective
from adaptctl.arrays import Table
from adaptctl.loop.design import Design
from adaptctl.model.posterior import Posterior, most_draws
from adaptctl.progress import Progress


class Savings:
    """Intervals come from a fit's uncertainty where the model has one, and else from the method."""

    def __init__(
        self,
        design: Design,
        options: CompareSettings,
        posterior: Posterior | None,
        policies: dict[str, ClosedLoop],
        figures: dict[str, Figures],
        objective: Objective,
        replan: Replan,
        steps: int,
        progress: Progress,
    ) -> None:
        self._policies, self._figures, self._level = policies, figures, options.level
        self._objective = objective
        self._tie = least_difference(design, figures[GREEDY])
        self._drawn: Drawn | None = None
        self._held: Drawn | None = None  # with the unidentified rows held at their estimates
        self.draws: PlantDraws | None = None
        self.plants: Table = {}  # each policy's value on each drawn plant
        if posterior is None:
            return
        count = min(
            affordable_plants(policies, objective, options, steps), most_draws(design.model)
        )
        drawn = posterior.sample(count, design.run.seed)

        self._drawn = on_plants(policies, drawn, objective, steps, progress)
        self.plants = dict(self._drawn.values)
        self.draws = PlantDraws(
            draws=count,
            optimism=optimism(policies[GREEDY], replan, drawn, self.plants[GREEDY], objective),
            unidentified=posterior.unidentified,
            simulated=self._drawn.simulated,
            steps=self._drawn.steps,
        )
        if self.draws.unidentified and design.rules:
            among = {name: policy for name, policy in policies.items() if name != CONTROLLER}
            held = posterior.sample(count, design.run.seed, hold_unidentified=True)
            self._held = on_plants(among, held, objective, steps, progress)

    def _allowance(self, name: str) -> float:
        """What a planned policy may cost beyond its figures on the drawn plants."""
        return (
            (self.draws.optimism or 0.0) if self.draws and self._policies[name].optimises else 0.0
        )

    def _saving(self, name: str, against: str, drawn: Drawn | None) -> Saving:
        own, other = (self._figures[key].measure(self._objective) for key in (name, against))
        interval, chance = other.interval(self._level, own), None
        if drawn is not None:
            savings = drawn.values[against] - drawn.values[name]
            (low, high), chance = central(savings, self._level), (savings > self._tie).mean()
            shift = (self._allowance(against) - self._allowance(name)) * (drawn is self._drawn)
            interval = low + min(shift, 0.0), high + max(shift, 0.0)
        if name == against:
            interval, chance = (0.0, 0.0), None
        return Saving(
            saving=0.0 if name == against else other.value - own.value,
            saving_interval=interval,
            chance_of_saving=chance,
        )

    def row(self, name: str, baseline: str) -> ComparedPolicy:
        found, level, drawn = self._figures[name], self._level, self._drawn
        value, average = found.measure(self._objective), found.measure(Objective())
        low, high = central(drawn.values[name], level) if drawn else value.interval(level)
        within = averages = (low, high + self._allowance(name))
        if self._objective != Objective():
            averages = central(drawn.costs[name], level) if drawn else average.interval(level)
        return ComparedPolicy(
            name=name,
            description=self._policies[name].description,
            average_cost=found.average_cost,
            reachable_cost=found.cost,
            reach=found.reach,
            interval=averages,
            value=value.value,
            value_interval=within,
            risk_sensitive_rate=found.rate,
            **vars(self._saving(name, baseline, self._drawn)),
            method=value.method,
            converged=found.converged,
            error=found.error,
            closed_classes=found.closed_classes,
        )

    def of_greedy(self, against: str) -> GreedySaving:
        held = self._saving(GREEDY, against, self._held) if self._held else None
        saving = self._saving(GREEDY, against, self._drawn)
        return GreedySaving(against=against, with_unidentified_held=held, **vars(saving))
