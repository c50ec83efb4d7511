"""The tables and keys of a scenario file."""

from typing import Annotated, Any, Literal

from pydantic import Field

from adaptctl.analysis.comparison.settings import CompareSettings
from adaptctl.estimation.settings import EstimatorSettings
from adaptctl.loop.settings import RunSettings, TimingSettings
from adaptctl.policies.rules import Rule
from adaptctl.policies.settings import ControllerSettings
from adaptctl.scenario.sensors import (
    Array,
    ByControl,
    NameList,
    Readings,
    SensorNumbers,
    SensorTable,
)
from adaptctl.scenario.study import StudySettings
from adaptctl.settings import Finite, Integer, Probability, Settings

FORMAT_VERSION = 1


class _Transition(Settings):
    transition: ByControl = Field(
        None, description="`transition.CONTROL` is a matrix with a row for each present state."
    )


class Matrices(SensorNumbers, _Transition):
    """The numbers of a model: the plant's, a first guess's, or the plant's after a change."""

    sensors: dict[str, Any] | None = Field(None, description="By name, the keys of `sensors.NAME`.")
    correlations: Array = Field(
        None, description="Of the Gaussian sensors, in their order: one matrix, or one a state."
    )


class ModelTable(Matrices):
    file: str | None = Field(None, description="A .POMDP file, in place of matrices and costs.")
    states: NameList | Annotated[Integer, Field(ge=1)] | None = Field(
        None, description="Names, or their number; by default 0, 1, ..."
    )
    controls: NameList | None = Field(None, description="Names; by default those of `transition`.")
    outputs: NameList | None = Field(None, description="Names of categorical outputs.")
    intensity: ByControl = Field(
        None,
        description="Rates of moving per unit of time, in place of `transition`: one matrix, or "
        "`intensity.CONTROL` for each. The diagonal is ignored.",
    )
    time_step: Finite | None = Field(
        None, gt=0, description="A step's length in a log's unit of time, or in days. By default 1."
    )
    usual_control: str | None = Field(
        None, description="The control of a log that has no column of controls."
    )
    terminal: list[str | int] | None = Field(
        None, description="States that end a sequence or an episode. Their rows may be left out."
    )
    renewed: bool | None = Field(
        None,
        description="A new unit follows each end, by the terminal state's row of `transition`.",
    )
    stages: Readings = Field(
        None,
        description="Stages that make a state's stay more regular, at the same mean: one number "
        "for all, one for each state, or `stages.STATE`.",
    )
    at_once: list[str | int] | None = Field(
        None, description="Controls that do not wait for the stages. One that renews never does."
    )
    offsets: Array = Field(
        None,
        description="How each unit's Gaussian readings are off: a standard deviation, or for each "
        "factor a table by state and sensor.",
    )
    initial: Array = Field(
        None, description="The distribution of the first state. By default uniform."
    )
    initial_is: Literal["before-first-control", "behind-first-output"] = Field(
        "before-first-control", description="Which state `initial` is the distribution of."
    )
    noise: Array = Field(
        None, description="Gaussian-mixture noise: a [weight, mean, variance] row per component."
    )
    missing: Probability = Field(0.0, description="The probability that an output is missing.")
    failed_checks: list[str] = Field(
        [], description="Where the model is at odds with its log; `fit` writes this."
    )
    uncertainty: dict[str, Any] = Field({}, description="How sure a fit is; `fit` writes this.")


class CostTable(Settings):
    step: ByControl = Field(
        None,
        description="`step.CONTROL` is a cost for each state; or a matrix by state and next "
        "state; or an array by state, next state and output. `inf` forbids the control there.",
    )
    terminal: ByControl = Field(
        None, description="Added for entering a terminal state: one number, or one for each."
    )
    final: Array = Field(None, description="The cost of each state at the horizon. By default 0.")
    discount: Probability | None = Field(None, description="By default 1, or the .POMDP file's.")
    rewards: bool | None = Field(
        None, description="Have `solve` report values as rewards: the negatives of these costs."
    )


class ComponentKeys(Settings):
    component: str | None = Field(
        None,
        pattern=r"^[\w.]+:[\w.]+$",
        description="Your own class as module:Class. Running the scenario runs that code.",
    )
    options: dict[str, Any] = Field({}, description="Keyword arguments for `component`.")


class ControllerTable(ComponentKeys, ControllerSettings):
    pass


class GuessTable(Matrices):
    parameters: dict[str, Finite] | None = Field(
        None, description="For a model with `[parameters]`, in place of the matrices."
    )


class EstimatorTable(ComponentKeys, EstimatorSettings):
    guess: GuessTable | None = Field(None, description="The first guess.")
    blur: Annotated[Finite, Field(ge=0, le=1)] | None = Field(
        None, description="Guess the true model mixed with this share of the uniform one."
    )


class Change(Matrices):
    at: Integer = Field(ge=0, description="The step at which the plant starts to change.")
    over: Integer = Field(0, ge=0, description="Steps of linear drift; 0 is a sudden fault.")


class ScenarioFile(Settings):
    format_version: Literal[1] = Field(1, description="The version of this file format.")
    title: str = Field("", description="Heads every summary.")
    parameters: dict[str, Finite] = Field(
        {}, description="Numbers that `[model]` uses by name. Only these are then learned."
    )
    model: ModelTable = Field(ModelTable(), description="The plant.")
    sensors: dict[str, SensorTable] = Field({}, description="Several sensors, by name.")
    cost: CostTable = Field(CostTable(), description="What each step costs.")
    controller: ControllerTable = Field(ControllerTable(), description="How controls are chosen.")
    estimator: EstimatorTable = Field(EstimatorTable(), description="How the model is learned.")
    run: RunSettings = Field(RunSettings(), description="How long to run, and what to keep.")
    timing: TimingSettings = Field(TimingSettings(), description="Delays, losses and slow parts.")
    changes: list[Change] = Field([], description="Faults and drifts of the plant, in order.")
    plant: ComponentKeys = Field(ComponentKeys(), description="Your own plant.")
    rules: dict[str, Rule] = Field({}, description="Rules of thumb, by name.")
    study: StudySettings = Field(StudySettings(), description="What `study` varies.")
    compare: CompareSettings = Field(CompareSettings(), description="Settings of `compare`.")
