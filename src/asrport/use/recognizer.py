"""The client, for a bundle on disk or on the Hub."""

from pathlib import Path

from asrport.client.graphs import CPU_PROVIDER
from asrport.client.recognizer import BundleRecognizer
from asrport.use.download import find_bundle


class Recognizer(BundleRecognizer):
    """`Recognizer("out/parakeet").transcribe("talk.mp3").text`; `bundle` may be OWNER/NAME."""

    def __init__(
        self,
        bundle: str | Path,
        variant: str | None = None,
        provider: str = CPU_PROVIDER,
        threads: int | None = None,
        *,
        preload: bool = True,
    ) -> None:
        folder = find_bundle(bundle, variant, provider=provider)
        super().__init__(folder, variant, provider, threads, preload=preload)
