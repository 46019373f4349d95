"""How an example becomes tokens, and its loss. Nothing here is public."""
