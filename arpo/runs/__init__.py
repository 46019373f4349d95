"""The run folder. docs/run-folder.md gives its format. Nothing here is public."""

from arpo.runs._checkpoint import Checkpoint as Checkpoint
from arpo.runs._distill_migration import current_distill_manifest as current_distill_manifest
from arpo.runs._folder import CONFIG as CONFIG
from arpo.runs._folder import FORMAT_VERSION as FORMAT_VERSION
from arpo.runs._folder import FULL as FULL
from arpo.runs._folder import HISTORY as HISTORY
from arpo.runs._folder import MANIFEST as MANIFEST
from arpo.runs._folder import METRICS as METRICS
from arpo.runs._folder import REPORT as REPORT
from arpo.runs._folder import RESPELLING as RESPELLING
from arpo.runs._folder import SHORT as SHORT
from arpo.runs._folder import START as START
from arpo.runs._folder import TRIALS as TRIALS
from arpo.runs._folder import VALIDATION as VALIDATION
from arpo.runs._folder import WEIGHTS as WEIGHTS
from arpo.runs._folder import Run as Run
from arpo.runs._folder import RunFolder as RunFolder
from arpo.runs._folder import trial_file as trial_file
from arpo.runs._migrations import began_before_format_3 as began_before_format_3
from arpo.runs._migrations import current_manifest as current_manifest
from arpo.runs._migrations import earlier_guesses as earlier_guesses
