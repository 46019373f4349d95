"""Readers, splits and samplers. docs/data.md says how files are read. Nothing here is public."""
