"""The shape rules that standard operators' definitions name. A rule returns what holds whenever the node runs."""
