"""A model for tract."""

from graphopt.targets import portable

TARGET = portable.TARGET.extend("tract", doc=__doc__)
