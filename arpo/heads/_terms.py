"""The independence terms under which a head's DI and DS maps are learnt."""

from arpo._component import rebuilt
from arpo.heads._maps import BuildTerms
from arpo.losses import Disentanglement, TermWeights


def map_terms(template: Disentanglement, seed: int) -> BuildTerms:
    """Returns a builder of the terms, with the template's measures and its `beta_specific`."""

    def build(di: int, ds: int, labels: int, domains: int, weight: float) -> Disentanglement:
        return rebuilt(
            template,
            width=di,
            specific_width=ds,
            labels=labels,
            domains=domains,
            weights=TermWeights(weight, 0.1, 0, 0, conditional=weight / 4),
            beta_invariant=0,  # the ridge objective already keeps the label in DI
            small_labels=False,  # the maps' batches are drawn from a few labels at a time
            seed=seed,
        )

    return build
