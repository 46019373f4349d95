"""The training loop, and trials of it. It takes built objects. Nothing here is public."""
