from graphopt.cli import script

script()
