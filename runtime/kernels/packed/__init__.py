"""Operators on numbers that are packed more tightly than any element type allows."""
