"""Graph algorithms on a model, by networkx: regions, dominators, cut points and the critical path."""

from graphopt.analysis.dependencies import node_graph, upstream
from graphopt.analysis.paths import critical_path, cut_points, dominators, middle_cut
from graphopt.analysis.regions import Region, partition, partition_by

__all__ = [
    "Region",
    "critical_path",
    "cut_points",
    "dominators",
    "middle_cut",
    "node_graph",
    "partition",
    "partition_by",
    "upstream",
]
