"""A model for OpenCV's dnn module."""

from graphopt.targets import portable, runners

TARGET = portable.TARGET.extend("opencv", doc=__doc__, runner=runners.OPENCV)
