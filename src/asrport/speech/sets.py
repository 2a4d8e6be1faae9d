"""Finds a set of clips: built in, on disk, or in a Hub data set."""

from collections.abc import Collection
from pathlib import Path

from asrport.speech.clips import Clip, ClipSet
from asrport.speech.folders import read_clips
from asrport.support.extras import require_extra
from asrport.support.progress import Progress

HUB_PREFIX = "hf://datasets/"
_DATA = Path(__file__).parent / "data"
_ENOUGH_CLIPS = 10
_PROBE_RATE = 16_000


def language_code(tag: str) -> str:
    """A tag such as en-US, without its region."""
    return tag.replace("_", "-").partition("-")[0].lower()


def built_in(name: str, languages: Collection[str] = ()) -> ClipSet:
    """The clips in these languages; all of them where those are too few to test a graph."""
    clips, codes = read_clips(_DATA / name), set(map(language_code, languages))
    own = tuple(clip for clip in clips if clip.language in codes)
    return ClipSet(
        f"built-in synthetic {name} clips", own if len(own) >= _ENOUGH_CLIPS else clips, True
    )


def fixture_clip() -> Clip:
    """The clip that goes into every bundle. It is one of ours, since a user's may be private."""
    return built_in("validation").clips[3]


def find_clips(location: str | Path, scratch: Path) -> ClipSet:
    """The clips of a folder, a list or a Hub data set. `scratch` holds any unpacked audio."""
    if str(location).startswith(HUB_PREFIX):
        require_extra("export", "Reading a data set from the Hub")
        from asrport.speech.datasets import read_dataset

        return ClipSet(str(location), read_dataset(str(location).removeprefix(HUB_PREFIX), scratch))
    return ClipSet("user-supplied clips", read_clips(Path(location).expanduser()))


def readable_clips(location: str | Path, scratch: Path, progress: Progress) -> ClipSet:
    """Finds clips and decodes each once, so that a bad one is reported before the long work."""
    found = find_clips(location, scratch)
    for clip in progress.track(found.clips, "Reading the clips", len(found.clips)):
        clip.read(_PROBE_RATE)
    return found
