"""Runs the mixture-of-experts models that moec compiles."""

from moert._native import Error, Model

__all__ = ["Error", "Model"]
