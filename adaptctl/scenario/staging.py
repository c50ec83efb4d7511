"""A scenario's stages. Its tables are by state, and are spread over the stages once read."""

from typing import Any

from adaptctl.errors import within
from adaptctl.model.costs import Costs
from adaptctl.model.model import Model
from adaptctl.model.stages import StagedModel, costs_at
from adaptctl.scenario.matrices import Table


def stage_keys(matrices: Table, base: Model | None) -> Table:
    """Takes those keys out of `[model]`. `initial` goes too, since it may be by stage."""
    keys = base.keys if isinstance(base, StagedModel) else {}
    if "stages" in matrices:
        keys.pop("initial", None)
    keys |= {key: matrices.pop(key) for key in ("stages", "at_once") if key in matrices}
    if "stages" in keys and "initial" in matrices:
        keys["initial"] = matrices.pop("initial")
    return keys if "stages" in keys else {}


def staged(model: Model, costs: Costs | None, keys: dict[str, Any]) -> tuple[Model, Costs | None]:
    if not keys:
        return model, costs
    with within("model"):
        model = StagedModel(model, **keys)
    return model, costs and costs_at(costs, model.stages.owner)
