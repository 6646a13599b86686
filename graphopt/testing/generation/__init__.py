"""Models that are valid by construction: each node is run on every set of feeds as it is added."""
