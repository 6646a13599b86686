"""The report as one HTML page, which needs neither a network nor scripts."""

from graphopt.reporting.page.sections import render

__all__ = ["render"]
