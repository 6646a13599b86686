import html
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

import graphopt
from graphopt.cli import main
from graphopt.reporting.cost import measure
from graphopt.reporting.examples import ExampleCollector
from graphopt.reporting.page.drawing import draw
from tests.reporting.models import HOSTILE, hostile, layers
from tests.support import build
from tests.traps import NAMES, load_trap

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"

WRONG_PLUGIN = """
from graphopt import graph_pass

@graph_pass
def swap_relu(model):
    for node in model.graph:
        if node.op == "Relu":
            model.graph.replace_uses(node.output, model.graph.add_node("Neg", node.inputs, before=node).output)
"""

PROBE = """<script>
const box = element => element.getBoundingClientRect(), all = selector => [...document.querySelectorAll(selector)];
const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
addEventListener("load", () => document.body.setAttribute("data-seen", JSON.stringify({
  title: document.title,
  text: document.querySelector("main").innerText,
  foreign: all("script, img, iframe").length - 1,
  requests: performance.getEntriesByType("resource").length,
  drawings: all("svg.drawing").filter(svg => box(svg).width > 20 && box(svg).height > 20).length,
  bars: all(".chart rect.kept").filter(bar => box(bar).width > 0).length,
  sideways: document.documentElement.scrollWidth > innerWidth,
  spills: all(".drawing text").filter(t => box(t).width > box(t.parentNode.querySelector("rect")).width).length,
  overlaps: all(".drawing rect").filter((a, i, rects) => rects.slice(0, i).some(b => overlap(box(a), box(b)))).length,
})));
</script>"""


def optimize(folder, model, *flags):
    """The exit status, the page and the data."""
    graphopt.save(model if isinstance(model, graphopt.Model) else graphopt.load(model), folder / "in.onnx")
    reports = ["--report", str(folder / "r.html"), "--report", str(folder / "r.json")]
    status = main(["optimize", str(folder / "in.onnx"), str(folder / "out.onnx"), "-q", *reports, *flags])
    return status, (folder / "r.html").read_text("utf-8"), json.loads((folder / "r.json").read_text("utf-8"))


def examples(model, **options):
    collector = ExampleCollector()
    graphopt.optimize(model, instruments=[collector], **options)
    return collector.examples


def labels(boxes):
    return [box.label for box in boxes]


def test_the_data_tells_what_was_done(tmp_path):
    status, page, data = optimize(tmp_path, layers(), "--verify")
    assert (status, data["format"], data["format_version"], data["written"]) == (0, "graphopt-report", 1, True)
    assert (data["before"]["nodes"], data["after"]["operators"]) == (5, {"Conv": 1, "Relu": 1})
    assert data["after"]["bytes"] == (tmp_path / "out.onnx").stat().st_size
    assert (data["passes"][0]["nodes_before"], data["passes"][-1]["nodes_after"]) == (5, 2)
    assert data["verification"]["verdict"] == "same" and "Verified" in page
    rule = next(rule for rule in data["rules"] if rule["name"] == "fold_batch_normalization")
    assert [box["label"] for box in rule["example"]["before"]] == ["a", "Conv", "BatchNormalization", "y"]
    assert [box["label"] for box in rule["example"]["after"]] == ["a", "Conv", "y"]
    assert all(rule["name"] in page for rule in data["rules"])


def test_a_report_changes_nothing_in_the_model(tmp_path):
    _, page, data = optimize(tmp_path, layers())
    assert main(["optimize", str(tmp_path / "in.onnx"), str(tmp_path / "plain.onnx"), "-q"]) == 0
    assert (tmp_path / "plain.onnx").read_bytes() == (tmp_path / "out.onnx").read_bytes()
    assert data["verification"] is None and "Not verified" in page


def test_a_failed_verification_is_reported_though_no_model_is_written(tmp_path):
    (tmp_path / "wrong.py").write_text(WRONG_PLUGIN)
    status, page, data = optimize(tmp_path, layers(), "--verify", "--plugin", str(tmp_path / "wrong.py"))
    assert (status, data["written"], (tmp_path / "out.onnx").exists()) == (1, False, False)
    assert "swap_relu" in data["verification"]["culprit"] and "The models differ" in page


def test_a_model_without_nodes(tmp_path):
    status, page, data = optimize(tmp_path, build("(float x) => (float x) {}"))
    assert (status, data["rules"]) == (0, []) and "nothing to rewrite" in page


@pytest.mark.parametrize("name", ["r.txt", "missing/r.html", "folder.html", "in.json", "out.json"])
def test_a_bad_path_is_refused_before_any_work(tmp_path, monkeypatch, capsys, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "folder.html").mkdir()
    (tmp_path / "in.json").write_text("not even a model")
    assert main(["optimize", "in.json", "out.json", "--report", "good.html", "--report", name]) == 2
    assert f"cannot write the report {name}" in capsys.readouterr().err
    assert sorted(os.listdir()) == ["folder.html", "in.json"]


def test_an_example_shows_what_follows_the_root_and_what_is_bypassed():
    model = build(
        """(float[N,4] x) => (float[N,4] y) <int64[1] k = {-1}, float e = {0.00001}> {
            i = Identity(x) m = ReduceMean(i, k) d = Sub(i, m) q = Mul(d, d) v = ReduceMean(q, k) p = Add(v, e)
            r = Sqrt(p) n = Div(d, r) t = Mul(n, s) y = Add(t, b) }""",
        s=(4,),
        b=(4,),
    )
    found = examples(model)
    assert (labels(found["remove_identity"].before), labels(found["remove_identity"].after)) == (
        ["a", "Identity", "y"],
        ["a", "y"],
    )
    fusion = found["fuse_layer_normalization"]
    assert labels(fusion.before)[-4:] == ["Div", "Mul", "Add", "y"]
    assert labels(fusion.after) == ["a", "LayerNormalization", "y"]


def test_an_example_reaches_back_to_the_weights_that_changed():
    text = "(float[N,2,4,4] x) => (y) <float k = {2}> { c = Conv(x, w) r = Relu(c) m = Mul(r, k) y = Sin(m) }"
    example = examples(build(text, w=(3, 2, 1, 1)))["fold_into_earlier_weights"]
    assert labels(example.before) == ["a", "Conv", "Relu", "Mul", "y"]
    assert labels(example.after) == ["a", "Conv", "Relu", "y"]


def test_an_example_takes_in_the_siblings_of_the_root():
    model = build("""(float[4] x) => (y) <int64[1] i = {0}, int64[1] j = {2}, int64[1] k = {4}> {
        a = Slice(x, i, j) b = Slice(x, j, k) y = Sub(b, a) }""")
    example = examples(model)["slices_to_split"]
    assert (labels(example.before).count("Slice"), labels(example.after)) == (2, ["a", "Split", "y1", "y2"])


@pytest.mark.filterwarnings("ignore:initializer")
@pytest.mark.parametrize("name", NAMES)
def test_odd_models_can_be_measured_and_their_rewrites_drawn(name):
    model = graphopt.load(load_trap(name).model)
    assert measure(model).flops >= 0
    for example in examples(model).values():
        assert draw(example.before, "before")[0].source.count("<rect") == len(example.before)


def test_a_large_rewrite_is_drawn_in_part():
    chain = " ".join(f"v{n + 1} = Sin(v{n})" for n in range(2000))
    model = build(f"""(float v0) => (float y) <bool c = {{1}}> {{ z = If(c) <
        then_branch = t () => (v2000) {{ {chain} }}, else_branch = e () => (q) {{ q = Neg(v0) }}> y = Abs(z) }}""")
    example = examples(model)["inline_constant_if"]
    assert example.abridged and 10 < len(example.after) < 20
    assert draw(example.after, "after")[0].source.count("<rect") == len(example.after)


def test_the_page_does_not_grow_with_the_model(tmp_path):
    nodes = " ".join(f"a{n} = Identity(v{n}) v{n + 1} = Sin(a{n})" for n in range(2500))
    _, page, data = optimize(tmp_path, build(f"(float v0) => (float v2500) {{ {nodes} }}"))
    assert data["before"]["nodes"] == 5000 and len(page) < 20_000


def test_names_stay_text(tmp_path):
    class Elements(HTMLParser):
        def handle_starttag(self, tag, attributes):
            assert tag not in ("script", "img") and not {"onerror", "src"} & dict(attributes).keys()

    _, page, data = optimize(tmp_path, hostile())
    Elements().feed(page)
    assert html.escape(HOSTILE[0]) in page and "\x1b" not in page and "\u202e" not in page
    assert not re.search("https?:|url\\(|@import", page)
    assert data["before"]["inputs"][0]["name"] == HOSTILE[0]


@pytest.mark.skipif(BROWSER is None, reason="no Chromium on PATH")
@pytest.mark.parametrize(
    ("model", "width", "shown"),
    [(layers, 1200, "BatchNormalization"), (hostile, 500, HOSTILE[0])],
    ids=["wide", "hostile"],
)
def test_in_a_browser(tmp_path, model, width, shown):
    """The page's policy forbids the probe, and would also hide an injected script, so it is taken out."""
    _, page, data = optimize(tmp_path, model())
    page, policies = re.subn('<meta http-equiv="Content-Security-Policy"[^>]*>', "", page)
    (tmp_path / "probed.html").write_text(page + PROBE, "utf-8")
    command = [BROWSER, "--headless", *QUIET.split(), "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command += [f"--window-size={width},900", "--dump-dom", (tmp_path / "probed.html").as_uri()]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    seen = json.loads(html.unescape(re.search('<body data-seen="([^"]*)"', done.stdout)[1]))
    assert shown in seen.pop("text") and seen.pop("bars") > 0 and policies == 1
    drawings = 2 * sum(rule["example"] is not None for rule in data["rules"])
    clean = {"foreign": 0, "requests": 0, "sideways": False, "spills": 0, "overlaps": 0}
    assert seen == {"title": "in.onnx: graphopt report", "drawings": drawings, **clean}
