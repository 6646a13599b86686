"""Rules for If, Loop and Scan."""

from graphopt.passes.control_flow import branches, captures, carried, code_motion, tail_merging, trip_counts
from graphopt.rewrite import RuleSet

CONTROL_FLOW = RuleSet(
    [*trip_counts.RULES, *carried.RULES, *branches.RULES, *code_motion.RULES, *tail_merging.RULES, *captures.RULES],
    name="control_flow",
    doc="Make bodies smaller, and run them less often.",
)
