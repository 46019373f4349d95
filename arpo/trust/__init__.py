"""When not to trust a classifier: its cut-offs, novelty, drift and doubtful labels.

It works on features and logits. `TrainedModel` is its public face, so nothing here is public.
"""

from arpo.trust._answers import answered_labels as answered_labels
from arpo.trust._answers import label_indicators as label_indicators
from arpo.trust._answers import probability_of as probability_of
from arpo.trust._cut_offs import HeldOutAnswers as HeldOutAnswers
from arpo.trust._cut_offs import with_spread_of as with_spread_of
from arpo.trust._decisions import Decider as Decider
from arpo.trust._decisions import Decision as Decision
from arpo.trust._limits import Limits as Limits
from arpo.trust._novelty import MOST_NOVELTY as MOST_NOVELTY
from arpo.trust._novelty import Novelty as Novelty
from arpo.trust._traffic import Traffic as Traffic
from arpo.trust._wrong_labels import Suspects as Suspects
