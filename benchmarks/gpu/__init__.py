"""All that a GPU can show, with no network: `scripts/gpu-check`."""
