"""The stages that run on cached features: the closed-form head, DI and DS, and self-training."""
