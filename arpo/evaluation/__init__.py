"""Scores for a trained model: clean, under attack, and by probes."""

from arpo.evaluation._answers import is_right as is_right
from arpo.evaluation._answers import true_label as true_label
from arpo.evaluation._calibration import cross_fitted_calibration as cross_fitted_calibration
from arpo.evaluation._calibration import fit_temperature as fit_temperature
from arpo.evaluation._checks import check_scores as check_scores
from arpo.evaluation._comparison import BEFORE_SAMPLE as BEFORE_SAMPLE
from arpo.evaluation._comparison import BEFORE_SUITE as BEFORE_SUITE
from arpo.evaluation._comparison import before_suite as before_suite
from arpo.evaluation._comparison import comparison_table as comparison_table
from arpo.evaluation._comparison import run_figures as run_figures
from arpo.evaluation._diagnostics import reading_scores as reading_scores
from arpo.evaluation._domains import notify_of_sampling as notify_of_sampling
from arpo.evaluation._domains import scored_domains as scored_domains
from arpo.evaluation._domains import wholly_repeated as wholly_repeated
from arpo.evaluation._flips import Flip as Flip
from arpo.evaluation._flips import OnFlips as OnFlips
from arpo.evaluation._predictor import Predictor as Predictor
from arpo.evaluation._predictor import Scorable as Scorable
from arpo.evaluation._probes import probe
from arpo.evaluation._probes import probe_model as probe_model
from arpo.evaluation._probes import projection as projection
from arpo.evaluation._sampling import fixed_sample as fixed_sample
from arpo.evaluation._scores import clean_scores as clean_scores
from arpo.evaluation._scoring import Scoring
from arpo.evaluation._textattack import textattack_victim
from arpo.evaluation._transfer import on_labels as on_labels
from arpo.evaluation._transfer import with_target as with_target
from arpo.evaluation._validation import VALIDATION_ROWS as VALIDATION_ROWS
from arpo.evaluation._validation import search_scores as search_scores
from arpo.evaluation._validation import validation_merit as validation_merit
from arpo.evaluation._validation import validation_size as validation_size
from arpo.evaluation._validation import weighted_mean as weighted_mean
from arpo.evaluation._verdict import guessing_warning as guessing_warning
from arpo.evaluation._verdict import is_worse_than_guessing as is_worse_than_guessing

__all__ = ["Scoring", "probe", "textattack_victim"]
