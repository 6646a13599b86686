"""A model for MNN."""

from graphopt.targets import portable

TARGET = portable.TARGET.extend("mnn", doc=__doc__)
