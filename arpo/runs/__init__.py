"""The run folder. docs/run-folder.md gives its format. Nothing here is public."""
