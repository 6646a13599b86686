"""A model for WebNN."""

from graphopt.targets import portable

TARGET = portable.TARGET.extend("webnn", doc=__doc__)
