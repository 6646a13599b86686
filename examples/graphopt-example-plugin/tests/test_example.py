from graphopt_acme import fuse_conv_relu
from graphopt_example import max_to_abs, name_nodes

from graphopt.testing import check_pass


def test_max_to_abs():
    check_pass(max_to_abs)


def test_name_nodes():
    check_pass(name_nodes, exact=True, cases=50)


def test_fuse_conv_relu():
    check_pass(fuse_conv_relu)
