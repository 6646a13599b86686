"""A model for MNN."""

from graphopt.targets import portable, runners

TARGET = portable.TARGET.extend("mnn", doc=__doc__, runner=runners.MNN)
