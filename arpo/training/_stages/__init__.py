"""The stages of the default recipe, and `Transfer`."""
