"""Whatever runs many trainings: the two searches, Ray, comparisons, sweeps and levels.

Users import `StrategySearch` from `arpo.training`, and reach the rest through a config.
"""

from arpo.experiments._budget import BudgetSearch as BudgetSearch
from arpo.experiments._candidates import Candidates as Candidates
from arpo.experiments._comparison import Comparison as Comparison
from arpo.experiments._front import check_objectives as check_objectives
from arpo.experiments._search import StrategySearch as StrategySearch
from arpo.experiments._search import check_search as check_search
from arpo.experiments._search import stored_outcome as stored_outcome
