"""Rules for If, Loop and Scan."""

from graphopt.passes.control_flow import branches, captures, carried, motion, tails, trips
from graphopt.rewrite import RuleSet

CONTROL_FLOW = RuleSet(
    [*trips.RULES, *carried.RULES, *branches.RULES, *motion.RULES, *tails.RULES, *captures.RULES],
    name="control_flow",
    doc="Make bodies smaller, and run them less often.",
)
