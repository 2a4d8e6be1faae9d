"""Whether a new validation may take the place of the one on record."""

from asrport.contract.report import Report
from asrport.errors import OptionError
from asrport.speech.clips import ClipSet, clip_digests
from asrport.validate.judging import status_of


def _refuse_other_clips(failed: Report) -> None:
    clips = "built-in clips" if failed.synthetic else "supplied clips"
    advice = "Leave out --clips" if failed.synthetic else "Pass those, and any more, as --clips"
    raise OptionError(
        f"This bundle failed on {failed.clips} {clips}, and a failure stands until the same clips "
        f"pass. {advice}, or export again."
    )


def require_failed_clips(recorded: Report | None, clip_set: ClipSet) -> None:
    """Raises OptionError if a bundle failed on clips that are not all in this set."""
    if recorded and recorded.all_failures:
        if clip_set.synthetic != recorded.synthetic:
            _refuse_other_clips(recorded)
        if not set(recorded.clip_digests) <= set(clip_digests(clip_set.clips)):
            _refuse_other_clips(recorded)


def supersedes(new: Report, recorded: Report | None) -> bool:
    """A failure always does. Otherwise the new evidence must be at least as strong.

    A verdict is stronger than none, recorded speech than synthetic, and more words than fewer.
    """
    if recorded is None or new.all_failures:
        return True
    if recorded.all_failures:
        # Some reports have no digests, so their clips are known only by their totals.
        totals = [(report.clips, report.seconds) for report in (new, recorded)]
        if not recorded.clip_digests and (totals[0] != totals[1] or new.shortfalls):
            _refuse_other_clips(recorded)
        return True

    def strength(report: Report) -> tuple[bool, bool, bool, int, float]:
        passed, has_words = status_of(report) == "passed", report.judged_words > 0
        return passed, has_words, not report.synthetic, report.judged_words, report.seconds

    same_clips = new.clip_digests == recorded.clip_digests
    return same_clips or strength(new) >= strength(recorded)
