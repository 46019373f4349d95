"""Exports a run in the formats that other programs load, and checks each against the run.

`folder.write_export` is the entry point. It calls the writer of one format: `peft`, `merged` (for
transformers) or `onnx`. Each writer takes a `subject.Subject`, and returns its part of usage.json,
to which `limits` adds the cut-offs. From that file, `card` and the two recipes write the README.md.
"""
