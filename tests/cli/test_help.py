import pytest

from graphopt.cli import main
from graphopt.passes.quantization.schemes import Scheme
from graphopt.targets.lookup import BUILT_IN


@pytest.mark.parametrize(
    ("command", "names"),
    [("inspect", BUILT_IN), ("optimize", (*BUILT_IN, *Scheme)), ("quantize", (*Scheme, *BUILT_IN))],
)
def test_help_lists_every_target_and_scheme(command, names, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    tables = capsys.readouterr().out.split("\n\n")
    listed = [table for table in tables if table.startswith(("targets:", "schemes:", "quantization schemes"))]
    assert tuple(row.split()[0] for table in listed for row in table.splitlines()[1:]) == names
