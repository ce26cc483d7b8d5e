"""A terminal monitor for one training job. `__version__` is the only public Python name."""

__version__ = "0.1.0"
__all__ = ["__version__"]
