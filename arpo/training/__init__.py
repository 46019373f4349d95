"""The trainer, the stages around it, and the search over it. They take objects, never a config."""

from arpo.training._arguments import TrainingArguments
from arpo.training._arguments import default_steps as default_steps
from arpo.training._backbone_choice import READING_BACKBONE as READING_BACKBONE
from arpo.training._backbone_choice import suited_backbone as suited_backbone
from arpo.training._callbacks import Callback, TrackerCallback
from arpo.training._callbacks import ProgressCallback as ProgressCallback
from arpo.training._candidates import OBJECTIVES as OBJECTIVES
from arpo.training._candidates import Candidates as Candidates
from arpo.training._candidates import candidate_scores as candidate_scores
from arpo.training._candidates import check_objectives as check_objectives
from arpo.training._candidates import front_of as front_of
from arpo.training._candidates import is_clearly_ahead as is_clearly_ahead
from arpo.training._candidates import preferred as preferred
from arpo.training._comparison import run_comparison as run_comparison
from arpo.training._prior import validation_predictor as validation_predictor
from arpo.training._search import StrategySearch
from arpo.training._search import check_search as check_search
from arpo.training._search import stored_outcome as stored_outcome
from arpo.training._stages.attempt import Attempt
from arpo.training._stages.base import Stage
from arpo.training._stages.calibration import Calibration
from arpo.training._stages.dadee import DAdEE
from arpo.training._stages.head import ClosedFormHead
from arpo.training._stages.infoprompt import InfoPrompt
from arpo.training._stages.refit import Refit
from arpo.training._stages.refit import before_the_refit as before_the_refit
from arpo.training._stages.respelling import Respelling
from arpo.training._stages.self_training import SelfTraining
from arpo.training._stages.transfer import Transfer
from arpo.training._stages.udapter import UDApter
from arpo.training._stages.xprompt import XPrompt
from arpo.training._strategies import usable_operators as usable_operators
from arpo.training._trainer import Trainer
from arpo.training._transformers import RobustTrainerMixin

__all__ = [
    "Attempt",
    "Calibration",
    "Callback",
    "ClosedFormHead",
    "DAdEE",
    "InfoPrompt",
    "Refit",
    "Respelling",
    "RobustTrainerMixin",
    "SelfTraining",
    "Stage",
    "StrategySearch",
    "TrackerCallback",
    "Trainer",
    "TrainingArguments",
    "Transfer",
    "UDApter",
    "XPrompt",
]
