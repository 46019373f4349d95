"""One self-contained HTML page for a run, a distillation, an audit, a check or a comparison.

A page is a list of sections, which `sections` yields in `_run.py`, `_distill.py`, `_audit.py` or
`_comparison.py`. A section is a function that hands plain data to its template in `templates/`.

To add a section, write its template, and yield `render("run/name.html", rows=rows)` from the page's
`sections`. If it shows new keys of a stored file, add them to `_stored.py`. To add a page, write a
module with `sections`, a function for it in `_write.py`, and a check of its path in `_outputs.py`.

The command line prints some of the same sentences and tables. Nothing here is public.
"""

from arpo.report._budget import BUDGET_COLUMNS as BUDGET_COLUMNS
from arpo.report._budget import budget_rows as budget_rows
from arpo.report._budget import budget_summary as budget_summary
from arpo.report._check import check_verdict as check_verdict
from arpo.report._differences import figure_names as figure_names
from arpo.report._differences import sample_notes as sample_notes
from arpo.report._distill import described_attack as described_attack
from arpo.report._distill_verdict import distill_verdict as distill_verdict
from arpo.report._distill_verdict import score_rows as score_rows
from arpo.report._features import probe_table as probe_table
from arpo.report._labels import calibration_by_label as calibration_by_label
from arpo.report._labels import rare_labels as rare_labels
from arpo.report._labels import weakest_first as weakest_first
from arpo.report._outputs import check_audit_page as check_audit_page
from arpo.report._outputs import check_comparison as check_comparison
from arpo.report._outputs import check_drift_page as check_drift_page
from arpo.report._outputs import check_report as check_report
from arpo.report._stages import score_notes as score_notes
from arpo.report._stages import stage_lines as stage_lines
from arpo.report._stored import COMPARISON as COMPARISON
from arpo.report._stored import COMPARISON_PAGE as COMPARISON_PAGE
from arpo.report._trust import coverage_lines as coverage_lines
from arpo.report._verdict import audit_verdict as audit_verdict
from arpo.report._verdict import run_verdict as run_verdict
from arpo.report._write import write_audit as write_audit
from arpo.report._write import write_check as write_check
from arpo.report._write import write_comparison as write_comparison
from arpo.report._write import write_report as write_report
