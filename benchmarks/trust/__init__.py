"""How well a model knows its limits, on the suite. The peer for wrong labels is cleanlab."""
