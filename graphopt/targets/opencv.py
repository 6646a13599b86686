"""A model for OpenCV's dnn module."""

from graphopt.targets import portable

TARGET = portable.TARGET.extend("opencv", doc=__doc__)
