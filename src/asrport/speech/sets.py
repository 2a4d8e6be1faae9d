"""Finds a set of clips: built in, on disk, or in a Hub data set."""

from collections.abc import Collection
from pathlib import Path

from asrport.speech.clips import Clip, ClipSet
from asrport.speech.lists import read_clips

HUB_PREFIX = "hf://datasets/"
_DATA = Path(__file__).parent / "data"
_ENOUGH_CLIPS = 10


def language_code(tag: str) -> str:
    return tag.replace("_", "-").partition("-")[0].lower()


def built_in(name: str, languages: Collection[str] = ()) -> ClipSet:
    """The clips in these languages; all of them where those are too few to test a graph."""
    clips, codes = read_clips(_DATA / name), set(map(language_code, languages))
    own = tuple(clip for clip in clips if clip.language in codes)
    return ClipSet(
        f"built-in synthetic {name} clips", own if len(own) >= _ENOUGH_CLIPS else clips, True
    )


def fixture_clip() -> Clip:
    """Always one of ours: a bundle is published, and a user's recordings may be private."""
    return built_in("validation").clips[3]


def find_clips(location: str | Path, scratch: Path) -> ClipSet:
    if str(location).startswith(HUB_PREFIX):
        from asrport.speech.datasets import read_dataset

        return ClipSet(str(location), read_dataset(str(location).removeprefix(HUB_PREFIX), scratch))
    return ClipSet("clips supplied at export", read_clips(Path(location).expanduser()))
