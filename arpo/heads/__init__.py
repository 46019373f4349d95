"""Tensors in, a linear head out: the fit, its search, label shares, adaptation and calibration.

Nothing here is public, and nothing here knows of a model, a trainer or a folder.
"""

from arpo.heads._adaptation import Adaptation as Adaptation
from arpo.heads._adaptation import CurrentHead as CurrentHead
from arpo.heads._adaptation import adapt as adapt
from arpo.heads._maps import Maps as Maps
from arpo.heads._maps import unsplit_maps as unsplit_maps
from arpo.heads._recipe import FittedHead as FittedHead
from arpo.heads._recipe import HeadRecipe as HeadRecipe
from arpo.heads._refit import refit_change as refit_change
from arpo.heads._ridge import Linear as Linear
from arpo.heads._rows import Rows as Rows
from arpo.heads._scaling import checked_scaling as checked_scaling
from arpo.heads._terms import map_terms as map_terms
from arpo.heads._thresholds import Cut as Cut
from arpo.heads._thresholds import best_cut as best_cut
from arpo.heads._thresholds import class_thresholds as class_thresholds
from arpo.heads._thresholds import multi_label_thresholds as multi_label_thresholds
from arpo.heads._zero_shot import zero_shot_head as zero_shot_head
