"""Removing what does nothing, or does it twice."""
