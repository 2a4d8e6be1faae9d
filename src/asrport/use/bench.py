"""Measures each variant of a bundle on this machine."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from asrport.client.graphs import CPU_PROVIDER
from asrport.client.manifest import choose_variant, read_interface, warn_if_failed
from asrport.client.recognizer import BundleRecognizer
from asrport.errors import AsrportError, BundleError
from asrport.speech.folders import read_clips
from asrport.speech.sets import built_in
from asrport.support.progress import SILENT, Progress
from asrport.use.download import find_bundle

DEFAULT_CLIPS = 12


@dataclass(frozen=True)
class Timing:
    """One variant, from samples to text. The real-time factor is time taken over audio length."""

    variant: str
    load_seconds: float
    real_time_factor: float
    peak_bytes: int


def peak_bytes() -> int:
    """The most memory that this process has held."""
    if sys.platform == "win32":
        import psutil

        return int(psutil.Process().memory_info().peak_wset)
    if sys.platform == "linux":  # getrusage would count what the parent held when it forked
        status = Path("/proc/self/status").read_text("utf-8")
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _measure(
    folder: str, variant: str, clips: str | None, provider: str, threads: int | None
) -> Timing:
    started = time.perf_counter()
    recognizer = BundleRecognizer(Path(folder), variant, provider, threads)
    load_seconds, spent, heard = time.perf_counter() - started, 0.0, 0.0
    chosen = read_clips(Path(clips)) if clips else built_in("validation").clips[:DEFAULT_CLIPS]
    recognizer.transcribe(chosen[0].read(recognizer.sample_rate)[: recognizer.sample_rate])
    for clip in chosen:
        samples, started = clip.read(recognizer.sample_rate), time.perf_counter()
        heard += recognizer.transcribe(samples).seconds
        spent += time.perf_counter() - started
    return Timing(variant, load_seconds, spent / heard, peak_bytes())


def bench_bundle(
    bundle: str | Path,
    *,
    variant: str | None = None,
    clips: str | Path | None = None,
    provider: str = CPU_PROVIDER,
    threads: int | None = None,
    progress: Progress = SILENT,
) -> list[Timing]:
    """Times each variant in a process of its own, so that its peak memory is its own."""
    folder = find_bundle(bundle, variant, whole=variant is None)
    interface, timings = read_interface(folder), []
    warn_if_failed(folder)
    for name in [choose_variant(interface, variant)] if variant else interface.graphs:
        with progress.step(f"Timing {name}"):
            request = json.dumps([str(folder), name, clips and str(clips), provider, threads])
            # -P keeps the working directory, which may hold a numpy.py, off the module path.
            child = subprocess.run(
                [sys.executable, "-P", "-Wignore", "-m", __name__, request],
                capture_output=True,
                check=False,
            )
        if child.returncode:
            cause = child.stderr.decode(errors="replace").strip()
            raise BundleError(cause or f"{name} was killed, most likely for want of memory.")
        timings.append(Timing(**json.loads(child.stdout)))
    return timings


if __name__ == "__main__":
    try:
        sys.stdout.write(json.dumps(vars(_measure(*json.loads(sys.argv[1])))))
    except AsrportError as error:
        sys.exit(str(error))
