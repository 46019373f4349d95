"""The methods that the ARPO paper is compared with, each in one file with its tuning and its stage.

They are plug-ins: pyproject.toml lists their tunings as entry points, and no lower package imports
them. Users import the stages from `arpo.training`.
"""

from arpo.rivals._attempt import Attempt as Attempt
from arpo.rivals._attempt import PromptMixture as PromptMixture
from arpo.rivals._base import Rival, rivals
from arpo.rivals._base import first_phase_tokens as first_phase_tokens
from arpo.rivals._dadee import DAdEE as DAdEE
from arpo.rivals._dadee import EarlyExits as EarlyExits
from arpo.rivals._infoprompt import InfoPrompt as InfoPrompt
from arpo.rivals._infoprompt import InstancePrompt as InstancePrompt
from arpo.rivals._udapter import StackedAdapters as StackedAdapters
from arpo.rivals._udapter import UDApter as UDApter
from arpo.rivals._xprompt import PrunedPrompt as PrunedPrompt
from arpo.rivals._xprompt import XPrompt as XPrompt

__all__ = ["Rival", "rivals"]
