"""A model for tract."""

from graphopt.targets import portable, runners

TARGET = portable.TARGET.extend("tract", doc=__doc__, runner=runners.TRACT)
