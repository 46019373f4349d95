"""Mutual-information estimators and independence penalties: batched, and differentiable."""

from arpo.estimators._across import AcrossProcesses
from arpo.estimators._independence.base import IndependencePenalty, independence_penalties
from arpo.estimators._independence.block import BlockHSIC
from arpo.estimators._independence.covariance import CrossCovariance
from arpo.estimators._independence.hsic import CKA, HSIC, DistanceCorrelation
from arpo.estimators._independence.two_sample import CORAL, MMD
from arpo.estimators._inputs import in_groups_of as in_groups_of
from arpo.estimators._layers.compare import compare_layers
from arpo.estimators._layers.similarity import LayerSimilarity
from arpo.estimators._mi.base import MIEstimator, MIOutput, mi_estimators
from arpo.estimators._mi.base import build_estimator as build_estimator
from arpo.estimators._mi.dv import DV
from arpo.estimators._mi.estimate import estimate_mi
from arpo.estimators._mi.fgan import FGAN
from arpo.estimators._mi.gaussian import Gaussian
from arpo.estimators._mi.infonce import InfoNCE
from arpo.estimators._mi.known import KnownDistribution, known_distributions
from arpo.estimators._mi.ksg import KSG
from arpo.estimators._mi.nwj import NWJ
from arpo.estimators._mi.penalty import MIPenalty
from arpo.estimators._mi.running import MIEstimate
from arpo.estimators._mi.scored import CriticEstimator, Scores
from arpo.estimators._mi.smile import SMILE
from arpo.estimators._mi.upper import CLUB, KLToPrior
from arpo.estimators._testing.result import IndependenceTest
from arpo.estimators._transforms import is_transformed as is_transformed

__all__ = [
    "CKA",
    "CLUB",
    "CORAL",
    "DV",
    "FGAN",
    "HSIC",
    "KSG",
    "MMD",
    "NWJ",
    "SMILE",
    "AcrossProcesses",
    "BlockHSIC",
    "CriticEstimator",
    "CrossCovariance",
    "DistanceCorrelation",
    "Gaussian",
    "IndependencePenalty",
    "IndependenceTest",
    "InfoNCE",
    "KLToPrior",
    "KnownDistribution",
    "LayerSimilarity",
    "MIEstimate",
    "MIEstimator",
    "MIOutput",
    "MIPenalty",
    "Scores",
    "compare_layers",
    "estimate_mi",
    "independence_penalties",
    "known_distributions",
    "mi_estimators",
]
