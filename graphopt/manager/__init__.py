"""Passes, pipelines, instruments and reports."""

from graphopt.manager.base import Pass, PassError, graph_pass
from graphopt.manager.budget import FREE_BYTES, SizeBudget
from graphopt.manager.context import Context
from graphopt.manager.instruments import CheckStructure, DumpModels, Instrument, Rewrite
from graphopt.manager.pass_manager import PassManager
from graphopt.manager.pipeline import Fixpoint, Pipeline
from graphopt.manager.report import PassRecord, Report
from graphopt.manager.target import IntegerForms, Target

__all__ = [
    "FREE_BYTES",
    "CheckStructure",
    "Context",
    "DumpModels",
    "Fixpoint",
    "Instrument",
    "IntegerForms",
    "Pass",
    "PassError",
    "PassManager",
    "PassRecord",
    "Pipeline",
    "Report",
    "Rewrite",
    "SizeBudget",
    "Target",
    "graph_pass",
]
