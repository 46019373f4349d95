"""Frozen backbones, and what is tuned on them."""

from arpo.models._adapters import Adapter as Adapter
from arpo.models._adapters import TopLoRA as TopLoRA
from arpo.models._adapters import add_bottleneck as add_bottleneck
from arpo.models._adapters import unfreeze as unfreeze
from arpo.models._backbone import Backbone as Backbone
from arpo.models._backbone import States as States
from arpo.models._backbone import is_encoder_decoder as is_encoder_decoder
from arpo.models._backbone import open_backbone as open_backbone
from arpo.models._backbone import positions_of as positions_of
from arpo.models._backbone import reopen_backbone as reopen_backbone
from arpo.models._grouping import sequence_keys as sequence_keys
from arpo.models._hub import check_unchanged as check_unchanged
from arpo.models._hub import identity as identity
from arpo.models._hub import load_tokenizer as load_tokenizer
from arpo.models._hub import loading as loading
from arpo.models._hub import pinned as pinned
from arpo.models._layers import body_of as body_of
from arpo.models._layers import input_stack as input_stack
from arpo.models._layers import is_linear as is_linear
from arpo.models._layers import layers_of as layers_of
from arpo.models._projected_prefix import ProjectedPrefix as ProjectedPrefix
from arpo.models._prompted import PromptedModel
from arpo.models._prompts import Prompt as Prompt
from arpo.models._readout import Readout as Readout
from arpo.models._stock_checks import REFUSALS as REFUSALS
from arpo.models._stock_checks import agree as agree
from arpo.models._stock_head import as_linear as as_linear
from arpo.models._stock_head import can_pool as can_pool
from arpo.models._stock_head import head_weights as head_weights
from arpo.models._stock_head import make_pooling_layer as make_pooling_layer
from arpo.models._task_spec import MAIN_TASK as MAIN_TASK
from arpo.models._task_spec import TaskSpec
from arpo.models._task_spec import by_task as by_task
from arpo.models._tunings import LayerReader as LayerReader
from arpo.models._tunings import Tuning, tunings

__all__ = ["PromptedModel", "TaskSpec", "Tuning", "tunings"]
