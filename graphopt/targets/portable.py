"""The default: a simpler model, with which the next runtime or quantizer can do all that it could before."""

from graphopt.targets import smallest

TARGET = smallest.TARGET.extend("portable", doc=__doc__)
