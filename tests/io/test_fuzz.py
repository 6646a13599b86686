from tests.io.fuzz import fuzz


def test_mutated_files_load_as_onnx_reads_them_or_are_refused():
    counts = fuzz(range(2000))
    assert not counts["failed"] and min(counts["loaded"], counts["refused"]) > 300
