import functools
import subprocess
import sys
from pathlib import Path

import pytest

CORE = "from graphopt.cli.networkx_core import import_core; import_core()"
NAMES = "print(sorted((k, getattr(v, '__module__', ''), getattr(v, '__name__', '')) for k, v in vars(nx).items()))"


@functools.cache
def printed(*statements):
    command = [sys.executable, "-c", "\n".join(statements)]
    return subprocess.run(command, capture_output=True, text=True, check=True, cwd=Path(__file__).parents[2]).stdout


@pytest.mark.parametrize(
    "first_use",
    [
        "assert list(nx.topological_sort(nx.DiGraph([(1, 2)]))) == [1, 2]",
        "from networkx.algorithms.dag import ancestors; assert ancestors is nx.ancestors",
        "from networkx import *; path_graph(2)",
    ],
)
def test_any_first_use_completes_the_package(first_use):
    is_deferred = "import sys; assert 'networkx.algorithms' not in sys.modules"
    assert printed(CORE, "import networkx as nx", is_deferred, first_use, NAMES) == printed(
        "import networkx as nx", NAMES
    )
