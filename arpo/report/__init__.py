"""One self-contained HTML page from a run folder. Nothing here is public: use `arpo report`."""

from arpo.report._write import write_report

__all__ = ["write_report"]
