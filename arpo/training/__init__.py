"""The trainer, its loss and its stages. They take objects, never a config."""

import importlib
from typing import TYPE_CHECKING, Any

from arpo.training._arguments import TrainingArguments
from arpo.training._backbone_choice import ENGLISH_BACKBONE as ENGLISH_BACKBONE
from arpo.training._backbone_choice import INFERENCE_BACKBONE as INFERENCE_BACKBONE
from arpo.training._backbone_choice import MULTILINGUAL_BACKBONE as MULTILINGUAL_BACKBONE
from arpo.training._backbone_choice import suited_backbone as suited_backbone
from arpo.training._callbacks import Callback, TrackerCallback
from arpo.training._callbacks import ProgressCallback as ProgressCallback
from arpo.training._defaults import PASSES as PASSES
from arpo.training._defaults import default_gate as default_gate
from arpo.training._defaults import default_scoring as default_scoring
from arpo.training._defaults import default_steps as default_steps
from arpo.training._loop import GateInput as GateInput
from arpo.training._metrics import independence_tests as independence_tests
from arpo.training._metrics import validation_score as validation_score
from arpo.training._operators import usable_operators as usable_operators
from arpo.training._outcome import Outcome as Outcome
from arpo.training._outcome import Selection as Selection
from arpo.training._outcome import strategy_record as strategy_record
from arpo.training._prior import is_given_shares as is_given_shares
from arpo.training._prior import training_predictor as training_predictor
from arpo.training._prior import validation_predictor as validation_predictor
from arpo.training._readouts import fit_to_features as fit_to_features
from arpo.training._stage import Records as Records
from arpo.training._stage import Stage, StageContext
from arpo.training._stage import StageLoss as StageLoss
from arpo.training._stage import StepBatch as StepBatch
from arpo.training._stage import Terms as Terms
from arpo.training._stages.calibration import Calibration
from arpo.training._stages.head import ClosedFormHead
from arpo.training._stages.head import head_stage as head_stage
from arpo.training._stages.refit import Refit
from arpo.training._stages.respelling import Respelling
from arpo.training._stages.self_training import SelfTraining
from arpo.training._stages.transfer import Transfer
from arpo.training._stages.trust import Trust
from arpo.training._trainer import Trainer
from arpo.training._transformers import RobustTrainerMixin

if TYPE_CHECKING:
    from arpo.experiments import StrategySearch
    from arpo.rivals import Attempt, DAdEE, InfoPrompt, UDApter, XPrompt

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
    "StageContext",
    "StrategySearch",
    "TrackerCallback",
    "Trainer",
    "TrainingArguments",
    "Transfer",
    "Trust",
    "UDApter",
    "XPrompt",
]

# Users import these from here, beside `Trainer`. They are built on it, so they load at first use.
_HOMES = {
    "StrategySearch": "arpo.experiments",
    "Attempt": "arpo.rivals",
    "DAdEE": "arpo.rivals",
    "InfoPrompt": "arpo.rivals",
    "UDApter": "arpo.rivals",
    "XPrompt": "arpo.rivals",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
