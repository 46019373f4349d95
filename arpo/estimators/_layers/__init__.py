"""Compares the layers of two models by minibatch CKA."""
