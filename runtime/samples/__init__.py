"""Generated feeds, for running a model when the user has none."""

from graphopt.runtime.samples.feeds import FeedSampler

__all__ = ["FeedSampler"]
