import numpy as np
import pytest

from graphopt.errors import GraphoptError
from tests.runtime.cpu.support import Fixed, check_node, sample

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def check_cell(rng, op, steps, batch, hidden, *, lengths=None, special=False, native=True, **attributes):
    directions, layout = 1 + (attributes.get("direction") == "bidirectional"), attributes.get("layout")
    rows, width = GATES[op] * hidden, int(rng.integers(1, 20))
    x = sample(rng, (batch, steps, width) if layout else (steps, batch, width), special=special)
    w, r = (sample(rng, (directions, rows, size)) / np.float32(size**0.5) for size in (width, hidden))
    state = (batch, directions, hidden) if layout else (directions, batch, hidden)
    b, *initial = (
        sample(rng, shape) if rng.random() < 0.7 else None
        for shape in [(directions, 2 * rows), state, state][: 2 + (op == "LSTM")]
    )
    weights = (w, r) if rng.random() < 0.3 else (Fixed(w), Fixed(r))
    options = {"outputs": 1 + len(initial), "hidden_size": hidden, "native": native}
    check_node(op, x, *weights, b, lengths, *initial, **options, **attributes)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [("LSTM", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("RNN", {"activations": ["Relu", "Relu"]})],
)
def test_cells(op, attributes):
    rng = np.random.default_rng(0)
    for trial in range(18):
        steps, batch, hidden = (int(rng.choice(sizes)) for sizes in ((1, 2, 5), (1, 1, 2, 7, 26), (1, 7, 16, 43)))
        lengths = rng.integers(1, steps + 1, batch, np.int32) if trial % 2 else None
        settings = {"direction": ("forward", "reverse", "bidirectional")[trial % 3], "layout": int(trial % 5 == 0)}
        check_cell(rng, op, steps, batch, hidden, lengths=lengths, special=trial > 14, **settings, **attributes)


def test_threads_share_a_large_cell():
    check_cell(np.random.default_rng(0), "LSTM", 4, 1, 203)


def test_what_is_left_to_numpy():
    rng = np.random.default_rng(0)
    check_cell(rng, "LSTM", 3, 2, 5, lengths=np.int32([0, 3]), native=False)
    check_cell(rng, "LSTM", 3, 0, 5, native=False)
    check_cell(rng, "LSTM", 3, 2, 5, clip=0.5, native=False)
    with pytest.raises(GraphoptError, match="sequence_lens"):
        check_cell(rng, "LSTM", 3, 2, 5, lengths=np.int32([4, 3]))
