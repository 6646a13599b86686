"""Programs written for onnxruntime, unchanged, on the stand-in. Each runs in a process of its own."""

import json
import subprocess
import sys

import numpy as np
import pytest
from skl2onnx import to_onnx
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from graphopt import GraphoptError, load
from graphopt.compat import onnxruntime as ort
from graphopt.compat.onnxruntime import errors
from graphopt.testing.judges import open_judge
from tests.session.models import floats, parse

INSTALL = "import graphopt; graphopt.compat.onnxruntime.install()\n"
NO_REAL_ONE = """
import sys
assert sys.modules["onnxruntime"].__name__ == "graphopt.compat.onnxruntime"
assert not any("onnxruntime_pybind11" in (getattr(m, "__file__", "") or "") for m in list(sys.modules.values()))
"""


def answer(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def on_both(program):
    return answer(INSTALL + program + NO_REAL_ONE), answer(program)


def test_magika():
    ours, theirs = on_both("""
import argparse, inspect, json
from magika import Magika
contents = [
    inspect.getsource(argparse),
    json.dumps({f"key{n}": [n, {"on": True}] for n in range(40)}, indent=2),
    "<!DOCTYPE html><html><body>" + "<p>Some <b>words</b></p>" * 40 + "</body></html>",
]
magika = Magika()
results = [magika.identify_bytes(content.encode()) for content in contents]
print(json.dumps([[result.output.label for result in results], [result.score for result in results]]))
""")
    assert ours[0] == theirs[0] == ["python", "json", "html"]
    np.testing.assert_allclose(ours[1], theirs[1], atol=1e-4)


def test_rapidocr():
    ours, theirs = on_both("""
import json, pathlib, cv2, numpy, rapidocr
image = numpy.full((128, 320, 3), 255, numpy.uint8)
for row, text in enumerate(["Hello graph", "2718 nodes"]):
    cv2.putText(image, text, (16, 48 + 56 * row), cv2.FONT_HERSHEY_SIMPLEX, 1.2, (0, 0, 0), 2)
# Naming the models that come with the package keeps it from looking for a download.
bundled = pathlib.Path(rapidocr.__file__).with_name("models")
params = {f"{part}.model_path": str(min(bundled.glob(f"*_{part.lower()}_*.onnx"))) for part in ("Det", "Cls", "Rec")}
result = rapidocr.RapidOCR(params={**params, "Det.limit_side_len": 128})(image)
print(json.dumps([result.txts, result.boxes.tolist(), [float(score) for score in result.scores]]))
""")
    assert ours[0] == theirs[0] == ["Hello graph", "2718 nodes"]
    assert ours[1] == theirs[1]
    np.testing.assert_allclose(ours[2], theirs[2], atol=1e-3)


def test_a_scikit_learn_pipeline(tmp_path):
    features, labels = load_iris(return_X_y=True)
    features, names = features.astype(np.float32), np.array(["setosa", "versicolor", "virginica"])[labels]
    pipeline = make_pipeline(StandardScaler(), PCA(3), RandomForestClassifier(5, random_state=0)).fit(features, names)
    model = to_onnx(pipeline, features[:1], target_opset={"": 18, "ai.onnx.ml": 3})
    (tmp_path / "iris.onnx").write_bytes(model.SerializeToString())
    np.save(tmp_path / "features.npy", features)
    ours, theirs = on_both(f"""
import json, numpy, onnxruntime
session = onnxruntime.InferenceSession({str(tmp_path / "iris.onnx")!r}, providers=["CPUExecutionProvider"])
labels, odds = session.run(None, {{session.get_inputs()[0].name: numpy.load({str(tmp_path / "features.npy")!r})}})
print(json.dumps([labels.tolist(), odds, [output.type for output in session.get_outputs()]]))
""")
    assert ours[0] == theirs[0] == pipeline.predict(features).tolist()
    assert ours[1] == [pytest.approx(row, abs=1e-6) for row in theirs[1]]
    assert ours[2] == theirs[2]


def test_install_covers_the_paths_that_programs_import():
    assert answer(f"""{INSTALL * 2}
import importlib.util, json, onnxruntime
import onnxruntime.capi._pybind_state as state
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, NoSuchFile, RuntimeException
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
onnxruntime.disable_telemetry_events()
try:
    onnxruntime.InferenceSession("absent.onnx")
except onnxruntime.capi.onnxruntime_pybind11_state.NoSuchFile:
    found = importlib.util.find_spec("onnxruntime") is not None
    print(json.dumps([found, InferenceSession is onnxruntime.InferenceSession, state.get_available_providers()[-1]]))
{NO_REAL_ONE}""") == [True, True, "CPUExecutionProvider"]


def test_errors_are_of_onnxruntimes_classes():
    session = ort.InferenceSession(parse("g (float[n] x, float[m] y) => (float[n] z) { z = Add(x, y) }"))
    odd = parse("g (float[1] x) => (float[1] y) { y = custom.Odd(x) }").SerializeToString()
    for expected, action in [
        (errors.InvalidProtobuf, lambda: ort.InferenceSession(b"\xff\xff")),
        (errors.NotImplemented, lambda: ort.InferenceSession(odd)),
        (ValueError, lambda: session.run(None, {})),
        (errors.InvalidArgument, lambda: session.run(None, {"x": np.zeros(1), "y": floats(1)})),
        (errors.Fail, lambda: session.run(None, {"x": floats(1, 2), "y": floats(1, 2, 3)})),
        (errors.Fail, lambda: session.run(None, {"x": [1], "y": [1]}, ort.RunOptions(terminate=True))),
    ]:
        with pytest.raises(expected) as caught:
            action()
        assert isinstance(caught.value, GraphoptError)


def test_the_stand_in_is_not_taken_for_the_judge(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", ort)
    with pytest.raises(GraphoptError, match="stand-in"):
        open_judge(load(parse("g (float[1] x) => (float[1] y) { y = Neg(x) }")), "onnxruntime")
