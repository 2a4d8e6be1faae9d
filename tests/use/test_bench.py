"""`bench`."""

from support.running import cli

import asrport


def test_bench_measures_each_variant(bundle, clips):
    timings = asrport.bench_bundle(bundle("trained", "onnx-asr"), clips=clips)
    assert [timing.variant for timing in timings] == ["fp32", "q8"]
    assert all(
        t.real_time_factor > 0 and t.load_seconds > 0 and t.peak_bytes > 10**7 for t in timings
    )


def test_bench_runs_no_module_from_the_working_directory(bundle, clips, tmp_path):
    for name in ("numpy.py", "json.py"):
        (tmp_path / name).write_text("open('ran', 'w').close()")
    result = cli("bench", bundle("trained"), "--variant", "q8", "--clips", clips, cwd=tmp_path)
    assert "q8" in result.stdout
    assert not (tmp_path / "ran").exists()
