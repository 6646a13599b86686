"""External data on the way out, and saves that are interrupted."""

import contextlib
import errno
import gc
import io
import itertools
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import graphopt
from graphopt.errors import ModelError, UsageError
from graphopt.io import atomic_write, saving, windows, wire
from graphopt.ir import Tensor
from graphopt.ir.storage import write_in_pieces
from tests.io.models import needs_posix, parse, refer, rich, run, small, write, write_external


def names(folder):
    return sorted(file.name for file in folder.iterdir())


def changed(model):
    """Other weights at other offsets, so that one model with the other's data would show."""
    model.graph.set_initializer(model.graph.initializers[0], Tensor(np.ones((40, 40), np.float32)))
    return model


def test_external_data_is_read_by_onnx_and_onnxruntime(tmp_path):
    path, x = tmp_path / "out.onnx", np.ones((4, 600), np.float32)
    size = graphopt.save(graphopt.load(small(600)), path, external_data=True)
    assert names(tmp_path) == ["out.onnx", "out.onnx.data"]
    assert size == graphopt.load(path).origin.nbytes and path.stat().st_size < 1000
    onnx.checker.check_model(path, full_check=True)
    np.testing.assert_array_equal(run(path, x=x), run(small(600), x=x))
    last = onnx.load(path, load_external_data=False).graph.initializer[2]
    assert int(last.external_data[1].value) % 65536 == 0


def test_onnx_finds_all_the_external_data_that_is_written(tmp_path):
    model = graphopt.load(rich(64))
    graphopt.save(model, tmp_path / "out.onnx", external_data=True)
    assert graphopt.load(onnx.load(tmp_path / "out.onnx")).to_proto() == model.to_proto()


def test_a_model_past_the_limit_moves_to_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "INLINE_LIMIT", 5000)
    with pytest.raises(ModelError, match="do not fit one file"):
        graphopt.save(graphopt.load(small()), tmp_path / "out.onnx", external_data=False)
    assert names(tmp_path) == []
    graphopt.save(graphopt.load(small()), tmp_path / "out.onnx")
    assert names(tmp_path) == ["out.onnx", "out.onnx.data"]


def test_the_output_stands_on_its_own(tmp_path):
    graphopt.save(graphopt.load(write_external(tmp_path / "in", width=600)), tmp_path / "out.onnx")
    gc.collect()  # Windows keeps a file that is mapped
    shutil.rmtree(tmp_path / "in")
    assert onnx.load(tmp_path / "out.onnx") == small(600)


@pytest.mark.parametrize("external_data", [False, True])
def test_saving_onto_the_source_leaves_the_loaded_model_readable(external_data, tmp_path):
    graphopt.save(graphopt.load(small(600)), path := tmp_path / "m.onnx", external_data=external_data)
    before, model = names(tmp_path), graphopt.load(path)
    graphopt.save(new := changed(model.copy()), path, external_data=external_data)
    assert model.to_proto() == small(600)
    assert graphopt.load(onnx.load(path)).to_proto() == new.to_proto()
    del model, new
    gc.collect()  # Windows keeps the old file, under another name, for as long as it is mapped
    assert names(tmp_path) == before


@pytest.mark.parametrize("external_data", [False, True])
def test_the_model_of_a_live_session_can_be_replaced(external_data, tmp_path):
    graphopt.save(graphopt.load(small(600)), path := tmp_path / "m.onnx", external_data=external_data)
    session, x = graphopt.InferenceSession(path), np.ones((4, 600), np.float32)
    graphopt.save(new := graphopt.load(small(640)), path, external_data=external_data)
    np.testing.assert_allclose(session.run(None, {"x": x}), run(small(600), x=x), rtol=1e-3)
    assert graphopt.load(path).to_proto() == new.to_proto()


@pytest.mark.parametrize("failing", [None, 0, 1])
def test_a_file_that_windows_will_not_overwrite_steps_aside(failing, tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EACCES, "Access denied")

    (path := tmp_path / "file").write_bytes(b"old")
    renames, rename = itertools.count(), os.rename
    monkeypatch.setattr(windows, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(windows, "_delete_on_close", os.unlink)
    monkeypatch.setattr(os, "replace", refuse)
    monkeypatch.setattr(os, "rename", lambda *paths: refuse() if next(renames) == failing else rename(*paths))
    with contextlib.suppress(ModelError), atomic_write(path) as file:
        file.write(b"new")
    assert path.read_bytes() == (b"new" if failing is None else b"old") and names(tmp_path) == ["file"]


def test_the_data_of_another_source_is_never_overwritten(tmp_path):
    graphopt.save(graphopt.load(small()), path := tmp_path / "m.onnx", external_data=True)
    model = changed(graphopt.load(renamed := path.rename(tmp_path / "original.onnx")))
    graphopt.save(model, path, external_data=True)
    with pytest.raises(ModelError, match="external data of the source"):
        graphopt.save(model, tmp_path / "m.onnx.data")
    assert graphopt.load(renamed).to_proto() == small() and graphopt.load(path).to_proto() == model.to_proto()


def test_replacing_both_files_needs_no_hard_links(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    graphopt.save(graphopt.load(small()), path := tmp_path / "m.onnx", external_data=True)
    monkeypatch.setattr(os, "link", refuse)
    graphopt.save(model := changed(graphopt.load(path)), path, external_data=True)
    assert graphopt.load(path).to_proto() == model.to_proto() and names(tmp_path) == ["m.onnx", "m.onnx.data"]


def on_each_step(monkeypatch, step):
    """Call `step` around every operation that changes the folder, and between the chunks of a file."""

    def watched(operation):
        def call(*arguments, **options):
            step()
            operation(*arguments, **options)
            step()

        return call

    def chunks(encoded, original=wire.chunks):
        for chunk in original(encoded):
            if len(chunk) > 1000:
                step()
            yield chunk

    monkeypatch.setattr(wire, "chunks", chunks)
    for name in ("replace", "link", "fsync"):
        monkeypatch.setattr(os, name, watched(getattr(os, name)))


@pytest.mark.parametrize("external_data", [False, True])
def test_a_kill_at_any_step_leaves_a_whole_model(external_data, tmp_path, monkeypatch):
    (folder := tmp_path / "live").mkdir()
    graphopt.save(graphopt.load(small()), folder / "m.onnx", external_data=external_data)
    model, moments = changed(graphopt.load(folder / "m.onnx")), []
    with monkeypatch.context() as patch:
        on_each_step(patch, lambda: moments.append(shutil.copytree(folder, tmp_path / str(len(moments)))))
        graphopt.save(model, folder / "m.onnx", external_data=external_data)
    seen = [[small(), model.to_proto()].index(graphopt.load(moment / "m.onnx").to_proto()) for moment in moments]
    assert seen == sorted(seen) and set(seen) == {0, 1}


@pytest.mark.parametrize("external_data", [False, True])
@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")], ids=repr)
def test_an_interrupt_or_a_full_disk_at_any_step_leaves_a_whole_model(fault, external_data, tmp_path, monkeypatch):
    for failing in itertools.count():
        (folder := tmp_path / str(failing)).mkdir()
        graphopt.save(graphopt.load(small()), path := folder / "m.onnx", external_data=external_data)
        model, before, steps = changed(graphopt.load(path)), names(folder), itertools.count()

        def step(steps=steps, failing=failing):
            if next(steps) == failing:
                raise fault

        with monkeypatch.context() as patch:
            on_each_step(patch, step)
            try:
                graphopt.save(model, path, external_data=external_data)
            except (KeyboardInterrupt, ModelError) as error:
                assert error is fault or "No space left" in str(error)
        left = graphopt.load(path).to_proto()
        assert left == model.to_proto() or (left == small() and names(folder) == before)
        assert not list(folder.glob("*.tmp"))
        if next(steps) <= failing:
            break
    assert failing > 3


@needs_posix
def test_permissions_are_kept_and_a_link_is_not_written_through(tmp_path):
    model, blob = graphopt.load(small()), write(tmp_path / "blob", b"shared")
    graphopt.save(model, fresh := tmp_path / "fresh.onnx")
    assert fresh.stat().st_mode == blob.stat().st_mode
    fresh.chmod(0o640)
    graphopt.save(model, fresh)
    assert fresh.stat().st_mode & 0o777 == 0o640
    (tmp_path / "link.onnx").symlink_to(blob)
    graphopt.save(model, tmp_path / "link.onnx")
    assert blob.read_bytes() == b"shared"


def test_places_that_cannot_be_written(tmp_path):
    model = graphopt.load(small())
    with pytest.raises(ModelError, match="its folder does not exist"):
        graphopt.save(model, tmp_path / "missing" / "m.onnx")
    with pytest.raises(ModelError, match="it is a folder"):
        graphopt.save(model, tmp_path)
    with pytest.raises(UsageError, match="not str"):
        graphopt.save("m.onnx", model)


def test_atomic_write_publishes_only_a_finished_file(tmp_path):
    with atomic_write(path := tmp_path / "report.html") as file:
        file.write(b"whole")
    with pytest.raises(RuntimeError), atomic_write(path) as file:
        file.write(b"half")
        raise RuntimeError
    assert path.read_bytes() == b"whole" and names(tmp_path) == ["report.html"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_weights_stream_through_without_being_held(tmp_path):
    model = parse("g () => (float[67108864] w) {}")
    refer(model.graph.initializer.add(name="w", data_type=1, dims=[1 << 26]), location="zeros")
    os.truncate(write(tmp_path / "zeros", b""), 1 << 28)
    script = """if True:
        import re, sys, graphopt.io
        peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
        before = peak()
        for _ in range(2):  # from external data, then from the file's own
            graphopt.save(graphopt.load(sys.argv[1]), sys.argv[1] + "2")
            sys.argv[1] += "2"
        print(peak() - before)
    """
    assert int(subprocess.check_output([sys.executable, "-c", script, write(tmp_path / "m", model)])) < 64
    assert (tmp_path / "m22").stat().st_size > 1 << 28
    shutil.rmtree(tmp_path)


def test_sizes_that_shape_inference_reads_stay_in_the_model(tmp_path):
    pieces = ", ".join(f"p{index}" for index in range(130))
    text = f"g (float[130] x) => (float[130] y) {{ {pieces} = Split(x, k)  y = Concat<axis=0>({pieces}) }}"
    model = parse(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(130, np.int64), "k"))
    graphopt.save(graphopt.load(model), path := tmp_path / "out.onnx", external_data=True)
    onnx.checker.check_model(path, full_check=True)
    assert run(path, x=np.arange(130, dtype=np.float32))[0][-1] == 129


def test_the_tables_in_attributes_stay_in_the_model(tmp_path):
    table = onnx.numpy_helper.from_array(np.arange(300, dtype=np.float32))
    model = parse("g (float[1] x) => (float[1] y) { y = ai.onnx.ml.LabelEncoder(x) }")
    model.graph.node[0].attribute.extend(onnx.helper.make_attribute(f"{n}_tensor", table) for n in ("keys", "values"))
    graphopt.save(graphopt.load(model), path := tmp_path / "out.onnx", external_data=True)
    assert names(tmp_path) == ["out.onnx"] and run(path, x=np.float32([299]))[0] == 299


def test_pieces_survive_short_writes():
    class Slow(io.BytesIO):
        def write(self, data):
            return super().write(data[:100_000])

    data, file = np.random.default_rng(0).bytes(700_001), Slow()
    write_in_pieces(file, data)
    assert file.getvalue() == data
