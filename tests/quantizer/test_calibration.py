"""Samples, observers, and what data adds to each scheme."""

import gc
import tempfile
import tracemalloc

import numpy as np
import onnx
import pytest

import graphopt
from graphopt.errors import UsageError
from graphopt.passes.calibration import Range, observe, record, stages
from graphopt.passes.quantization.passes import smooth_outliers
from graphopt.quantizer import BoundNotMet, Outcome
from tests.quantizer import models
from tests.quantizer.models import CASES, SCHEMES, WIDTH, error, normal, vectors
from tests.runtime.devices.strict import StrictProvider
from tests.support import assert_same_results, build, ops


def as_bytes(model):
    return model.to_proto().SerializeToString()


def run_pass(function, model, samples, **options):
    return graphopt.PassManager([function], samples=samples, **options).run(model)


def test_observers_see_each_sample_and_each_trip():
    model, samples = models.looping(), models.loop_feeds(6)
    values = {value.name: value for graph in model.graph.graphs() for value in graph.values()}
    seen = {name: [] for name in ("x", "h", "next", "z", "s", "w2")}
    run_pass(lambda _, context: observe(context, {values[n]: seen[n].append for n in seen}), model, samples)
    assert {name: len(arrays) for name, arrays in seen.items()} == {
        "x": 6,
        "h": 12,
        "next": 12,
        "z": 6,
        "s": 3,
        "w2": 6,
    }
    np.testing.assert_array_equal(seen["h"][0], samples[0]["x"])
    np.testing.assert_array_equal(seen["z"][-1], seen["next"][-1])


def test_a_range_ignores_what_is_not_finite():
    seen = Range()
    seen(np.zeros(0))
    assert not seen
    seen(np.array([-np.inf, -3, np.nan, 2]))
    assert (seen.low, seen.high, seen.magnitude) == (-3, 2, 3)


def test_a_pass_that_needs_samples_says_so():
    with pytest.raises(UsageError, match="needs sample feeds"):
        run_pass(lambda model, context: observe(context, {}), models.mlp(), None)


@pytest.mark.parametrize("case", CASES)
def test_short_stages_compute_what_the_whole_model_does(case, monkeypatch):
    monkeypatch.setattr(stages, "STAGE_BYTES", 0)
    make, samples = CASES[case]
    model, found = make(), []
    run_pass(lambda _, context: found.extend(*dict(record(context, model.graph.outputs)).values()), model, samples())
    session = models.session(model)
    for feeds, result in zip(samples(), found, strict=True):
        np.testing.assert_allclose(result, session.run(None, feeds)[0], rtol=1e-3, atol=1e-4)


def test_every_kind_of_source_gives_the_same_bytes(tmp_path):
    samples = vectors()
    (tmp_path / "arrays").mkdir()
    (tmp_path / "arrays" / "._0.npz").write_text("left by a Mac")
    (tmp_path / "arrays" / "README.txt").write_text("notes")
    for index, feeds in enumerate(samples):
        np.savez(tmp_path / "arrays" / f"{index}.npz", x=feeds["x"].astype(np.float64), label=index)
        (folder := tmp_path / "sets" / f"test_data_set_{index}").mkdir(parents=True)
        onnx.save_tensor(onnx.numpy_helper.from_array(feeds["x"]), folder / "input_0.pb")

    class Reader:
        rest = iter(samples)

        def get_next(self):
            return next(self.rest, None)

    sources = [
        samples,
        iter(samples),
        [feeds["x"] for feeds in samples],
        tmp_path / "arrays",
        str(tmp_path / "sets"),
        Reader(),
    ]
    assert len({as_bytes(graphopt.quantize(models.mlp(), calibration=source)) for source in sources}) == 1


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"y": np.zeros((1, WIDTH))}, "it lacks the input 'x'; it has 'y'"),
        ({"x": np.zeros((1, 63))}, r"input 'x' expects float\[N, 64\], but is float64\[1, 63\]"),
        ({"x": np.zeros((1, WIDTH), np.uint8)}, "input 'x' expects float.* but is uint8"),
        ({"x": np.full((1, WIDTH), np.nan)}, "input 'x' holds NaN"),
        ({"x": np.full((1, WIDTH), 3e38)}, "it makes the value 'c' NaN or infinite"),
        (7, "a sample is a dict of arrays"),
    ],
)
def test_a_bad_sample_is_named_with_its_cause(bad, cause):
    with pytest.raises(UsageError, match=f"^sample 2: {cause}"):
        graphopt.quantize(models.mlp(), calibration=[*vectors(2), bad, *vectors(9)])


def test_a_sample_on_which_the_model_fails_is_named(tmp_path):
    for index, feeds in enumerate(models.sentences(4)):
        np.savez(tmp_path / f"{index}.npz", **feeds | {"ids": feeds["ids"] + 1000 * (index == 1)})
    with pytest.raises(UsageError, match=r"1\.npz: the model fails on it: Gather"):
        graphopt.quantize(models.transformer(), calibration=tmp_path)


def test_no_samples(tmp_path):
    for source, cause in ([], "no samples"), (tmp_path, "no .npz file"), (tmp_path / "absent", "no such file"):
        with pytest.raises(UsageError, match=cause):
            graphopt.quantize(models.mlp(), calibration=source)


@pytest.mark.parametrize("options", [{}, {"opset": 23}, {"target": "onnxruntime"}])
def test_padding_stays_out_of_the_statistics_and_the_error(options):
    table = normal(1, models.WORDS, WIDTH, gain=1)
    table[0] *= 100  # the padding token

    def scales(padding):
        model, outcome = models.transformer("y = MatMul(n2, untied)", table), Outcome()
        result = graphopt.quantize(model, calibration=models.sentences(padding=padding), outcome=outcome, **options)
        return [node.operands[1].array for node in result.graph if node.op == "QuantizeLinear"], outcome.errors["y"]

    (plain, plain_error), (padded, padded_error) = scales(0), scales(9)
    np.testing.assert_allclose(padded, plain, rtol=0.1)
    assert padded_error == pytest.approx(plain_error, rel=0.2)


def test_the_error_comes_from_samples_that_were_not_calibrated_on():
    samples = vectors(6)
    plain = graphopt.quantize(models.mlp(), calibration=samples, outcome=(before := Outcome()))
    samples[5] = {"x": samples[5]["x"] * 10}
    same = graphopt.quantize(models.mlp(), calibration=samples, outcome=(after := Outcome()))
    assert as_bytes(plain) == as_bytes(same) and after.errors["y"] > 1.5 * before.errors["y"]
    assert (after.calibration_samples, after.evaluation_samples, after.held_out) == (5, 1, True)
    graphopt.quantize(models.mlp(), calibration=samples[:1], outcome=after)
    assert not after.held_out


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_smoothing_keeps_the_results(case, scheme):
    make, samples = CASES[case]
    smoothed = graphopt.quantize(make(), scheme=scheme, calibration=samples(), skip=["quantize_layers"])
    assert_same_results(make(), smoothed, next(iter(samples(seed=500))))


@pytest.mark.parametrize(("case", "scheme"), [("convnet", "int8"), ("untied", "int8"), ("untied", "int8-dynamic")])
def test_smoothing_tames_outliers(case, scheme):
    make, samples = CASES[case]
    options = {"scheme": scheme, "calibration": list(samples()) if scheme == "int8" else None}
    with_it, without = (graphopt.quantize(make(), skip=skip, **options) for skip in ([], ["smooth_outliers"]))
    assert error(make(), with_it, samples(seed=500)) < 0.6 * error(make(), without, samples(seed=500))
    assert ops(with_it).count("Mul") <= ops(without).count("Mul") + (case == "convnet")  # one for its Gemm


def test_samples_compensate_the_error_of_four_bits():
    model, fresh = models.mlp(), vectors(seed=500)
    with_data, without = (graphopt.quantize(model, scheme="int4", calibration=data) for data in (vectors(), None))
    assert error(model, with_data, fresh) < 0.6 * error(model, without, fresh)


def test_the_search_for_scales_beats_rounding_between_the_extremes():
    w = normal(1, 256, WIDTH)
    model = build("(float[256,256] x) => (float[256,64] y) { y = MatMul(x, w) }", w=w)
    (found,) = graphopt.InferenceSession(graphopt.quantize(model, scheme="int4")).run(
        None, {"x": np.eye(256, dtype="f")}
    )
    blocks = w.reshape(8, 32, WIDTH)
    step = np.ptp(blocks, axis=1, keepdims=True) / 15
    zero = np.rint(-blocks.min(1, keepdims=True) / step)
    naive = (np.clip(np.rint(blocks / step) + zero, 0, 15) - zero) * step
    assert np.linalg.norm(found - w) < 0.96 * np.linalg.norm(naive - blocks)


def test_a_rare_outlier_in_a_channel_that_nothing_reads_is_clipped():
    w, samples = normal(1, WIDTH, WIDTH), vectors()
    w[7] = 0
    samples[0]["x"][0, 7] = 40
    model = build("(float[N,64] x) => (float[N,64] y) { y = MatMul(x, w) }", w=w)
    result = graphopt.quantize(model, calibration=samples, skip=["smooth_outliers"])
    assert 255 * next(node for node in result.graph if node.op == "QuantizeLinear").operands[1].array < 15


def test_the_bias_takes_what_rounding_loses_on_average():
    """The small channels all round to zero."""
    samples = [{"x": np.abs(feeds["x"]) * np.where(np.arange(WIDTH), 1e-3, 1).astype("f")} for feeds in vectors()]
    model = build(
        "(float[N,64] x) => (float[N,64] y) { a = MatMul(x, w) y = Add(a, b) }",
        w=np.ones((WIDTH, WIDTH), "f"),
        b=normal(1, WIDTH),
    )
    result = graphopt.quantize(model, calibration=samples, skip=["smooth_outliers"])
    feeds = {"x": np.concatenate([feeds["x"] for feeds in samples])}
    want, got = (models.session(each).run(None, feeds)[0] for each in (model, result))
    assert abs((want - got).mean()) < 0.1 * feeds["x"][:, 1:].sum(1).mean()


def test_memory_does_not_grow_with_the_samples_and_no_file_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr("graphopt.passes.quantization.statistics._BATCH_ELEMENTS", 1 << 16)

    def peak(count):
        tracemalloc.start()
        graphopt.quantize(models.mlp(), calibration=({"x": normal(n, 1024, WIDTH)} for n in range(count)))
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    graphopt.quantize(models.mlp(), calibration=vectors(2))  # the imports
    assert peak(30) < 1.1 * peak(3)
    gc.collect()
    assert list(tmp_path.iterdir()) == []


def one_bad_layer():
    """The third layer's output is a small difference of large numbers."""
    spread = normal(3, WIDTH, 1, gain=10) * np.ones((1, WIDTH), np.float32)
    return build(
        """(float[N,64] x) => (float[N,64] y) <int64[1] last = {1}> {
            [a] p = MatMul(x, w1) q = Tanh(p) [b] r = MatMul(q, w2) s = Tanh(r) [c] t = MatMul(s, w3)
            m = ReduceMean(t, last) u = Sub(t, m) [d] y = MatMul(u, w4) }""",
        w1=normal(1, WIDTH, WIDTH),
        w2=normal(2, WIDTH, WIDTH),
        w3=normal(4, WIDTH, WIDTH) + spread,
        w4=normal(5, WIDTH, WIDTH),
    )


@pytest.mark.parametrize("stage_bytes", [0, 1 << 20])
@pytest.mark.parametrize(
    ("scheme", "bound", "wider"), [("int8", 0.05, "float"), ("int8-dynamic", 0.05, "float"), ("int4", 0.3, "int8")]
)
def test_the_most_harmful_layer_is_kept_wider(scheme, bound, wider, stage_bytes, monkeypatch):
    monkeypatch.setattr(stages, "STAGE_BYTES", stage_bytes)
    model, outcome = one_bad_layer(), Outcome()
    result = graphopt.quantize(model, scheme=scheme, calibration=vectors(), max_error=bound, outcome=outcome)
    assert [(layer.name, layer.type) for layer in outcome.layers if layer.widened] == [("c", wider)]
    assert outcome.layers[2].share > 0.9 and sum(layer.share for layer in outcome.layers) == pytest.approx(1)
    assert outcome.errors["y"] <= bound
    assert scheme == "int4" or error(model, result, vectors(seed=500)) < 1.2 * bound


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_tighter_bound_holds_on_every_kind_of_model(case, scheme, monkeypatch):
    monkeypatch.setattr(stages, "STAGE_BYTES", 0)
    make, samples = CASES[case]
    options = {"scheme": scheme, "calibration": list(samples(6)), "outcome": (outcome := Outcome())}
    graphopt.quantize(make(), layer_errors=True, **options)
    assert all(layer.share > 0 for layer in outcome.layers)
    bound = 0.8 * outcome.errors["y"]
    result = graphopt.quantize(make(), max_error=bound, **options)
    assert outcome.errors["y"] <= bound and any(layer.widened for layer in outcome.layers)
    assert error(make(), result, samples(6)) < 2 * bound


def test_a_bound_that_cannot_be_met():
    with pytest.raises(BoundNotMet, match="within an error of 1e-06"):
        graphopt.quantize(models.mlp(), calibration=vectors(), max_error=1e-6)


@pytest.mark.parametrize(
    ("exclude", "left"),
    [
        (["first"], ["second", "third"]),
        (["w2", "f"], ["first"]),
        (["*i*"], ["second"]),
        (["Conv"], ["first", "second", "third"]),
    ],
)
def test_layers_are_left_out_by_their_names_in_the_original(exclude, left):
    result = graphopt.quantize(models.mlp(), exclude=exclude, outcome=(outcome := Outcome()))
    assert [layer.name for layer in outcome.layers] == left and ops(result).count("MatMulInteger") == len(left)


def test_an_excluded_layer_is_not_merged_with_its_siblings():
    graphopt.quantize(models.transformer(), exclude=["key"], target="smallest", outcome=(fewer := Outcome()))
    graphopt.quantize(models.transformer(), target="smallest", outcome=(every := Outcome()))
    assert sum(layer.parameters for layer in every.layers) - sum(layer.parameters for layer in fewer.layers) == WIDTH**2


def test_layers_are_left_out_by_operator():
    graphopt.quantize(models.convnet(), calibration=models.images(), exclude="Conv", outcome=(outcome := Outcome()))
    assert [layer.operator for layer in outcome.layers] == ["MatMul"]
    with pytest.raises(UsageError, match="unknown layer 'frist'; did you mean 'first'"):
        graphopt.quantize(models.mlp(), exclude=["frist"])


@pytest.mark.parametrize("case", ["convnet", "tied", "bodies"])
def test_the_samples_run_on_a_device(case):
    class Counting(StrictProvider):
        bound = 0

        def bind(self, node):
            self.bound += node.op in ("Conv", "MatMul")
            return super().bind(node)

    make, samples = CASES[case]
    device, outcomes = Counting(), [Outcome(), Outcome()]
    for providers, outcome in zip(([device], ["cpu"]), outcomes, strict=True):
        graphopt.quantize(make(), calibration=samples(6), providers=providers, outcome=outcome)
    assert device.bound and outcomes[0].errors["y"] == pytest.approx(outcomes[1].errors["y"], rel=0.2)


@pytest.mark.parametrize(
    "between",
    [
        "m = Mul(a, c) z = Add(a, m)",
        "g = MatMul(a, w2) m = Mul(a, g) z = Add(a, m)",
        "g = MatMul(x, narrow) z = Add(a, g)",
        "g = MatMul(a, w2) r = LeakyRelu(g) s = Add(r, c) z = Add(s, a)",
        "g = MatMul(x, w2) z = Mul(g, a)",
        "z = Mul(a, a)",
    ],
)
def test_smoothing_across_operators_that_nearly_commute(between):
    outliers = models.with_outliers(WIDTH)
    weights = {"w1": normal(1, WIDTH, WIDTH) * outliers, "w2": normal(2, WIDTH, WIDTH), "narrow": normal(3, WIDTH, 1)}
    text = f"(float[N,64] x) => (float[N,64] y) {{ a = MatMul(x, w1) {between} y = MatMul(z, w3) }}"
    model = build(text, w3=normal(4, WIDTH, WIDTH) / outliers[:, None] ** 2, c=normal(5, WIDTH), **weights)
    result = model.copy()
    assert run_pass(smooth_outliers.configured(scheme="int8"), result, vectors(3)).changed
    assert error(model, result, vectors(1, seed=500)) < 1e-5


def test_channels_that_seldom_fire_get_headroom():
    def reach(samples):
        model = build("(float[N,64] x) => (float[N,64] y) { y = MatMul(x, w) }", w=normal(1, WIDTH, WIDTH))
        result = graphopt.quantize(model, calibration=samples, skip=["smooth_outliers"])
        return 255 * next(node for node in result.graph if node.op == "QuantizeLinear").operands[1].array

    steady = [{"x": np.random.default_rng(n).uniform(0, 1, (32, WIDTH))} for n in range(12)]
    assert reach(steady) <= 1
    assert 2 < reach([{"x": feeds["x"] * (np.arange(WIDTH) % 6 == n % 6)} for n, feeds in enumerate(steady)]) <= 4


def test_a_model_that_draws_random_numbers_gives_the_same_bytes_and_a_true_error():
    model = build(
        "(float[N,64] x) => (float[N,64] y) { a = MatMul(x, v) n = RandomNormalLike(a) s = Add(a,n) y = MatMul(s,w) }",
        v=normal(1, WIDTH, WIDTH),
        w=normal(2, WIDTH, WIDTH),
    )
    options = {"calibration": vectors(), "layer_errors": True, "outcome": (outcome := Outcome())}
    assert as_bytes(graphopt.quantize(model, **options)) == as_bytes(result := graphopt.quantize(model, **options))
    assert outcome.errors["y"] < 0.05 and not any(node.get("seed") for node in result.graph)
