# The public names. Type checkers read this file, and so does `__init__.py`.

from adaptctl.api.agent import Agent as Agent
from adaptctl.api.catalogue import new as new
from adaptctl.api.catalogue import scenarios as scenarios
from adaptctl.api.catalogue import schema as schema
from adaptctl.api.chain_analysis import analyse_chain as analyse_chain
from adaptctl.api.compare import compare as compare
from adaptctl.api.conformance import check_component as check_component
from adaptctl.api.diagnose import diagnose as diagnose
from adaptctl.api.fit import fit as fit
from adaptctl.api.forecast import forecast as forecast
from adaptctl.api.gym import GymEnvironment as GymEnvironment
from adaptctl.api.gym import GymPlant as GymPlant
from adaptctl.api.recommend import recommend as recommend
from adaptctl.api.report import open_result as open_result
from adaptctl.api.report import report as report
from adaptctl.api.run import run as run
from adaptctl.api.solve import solve as solve
from adaptctl.api.study import study as study
from adaptctl.errors import InputError as InputError
from adaptctl.model.costs import Costs as Costs
from adaptctl.model.families.categorical import Categorical as Categorical
from adaptctl.model.families.gamma import Gamma as Gamma
from adaptctl.model.families.gaussian import Gaussian as Gaussian
from adaptctl.model.families.poisson import Poisson as Poisson
from adaptctl.model.model import Model as Model
from adaptctl.model.parameter_map import ParameterMap as ParameterMap
from adaptctl.model.parametric import ParametricModel as ParametricModel
from adaptctl.model.posterior import Posterior as Posterior
from adaptctl.model.stages import StagedModel as StagedModel
from adaptctl.results.fit.states import infer as infer
from adaptctl.results.fit.states import log_likelihood as log_likelihood
from adaptctl.scenario.load import load as load
from adaptctl.scenario.scenario import Scenario as Scenario

__version__: str
