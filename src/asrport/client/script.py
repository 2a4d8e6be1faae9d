"""The command line of a bundle's own client."""

import argparse
import sys
from pathlib import Path

from asrport.client.recognizer import BundleRecognizer
from asrport.errors import AsrportError


def main() -> None:
    """Prints a line of text for each file."""
    parser = argparse.ArgumentParser(description="Transcribe audio files with this bundle.")
    parser.add_argument("bundle", type=Path)
    parser.add_argument("audio", type=Path, nargs="+")
    parser.add_argument("--variant", help="default: the best for a CPU")
    parser.add_argument("--language", help="the spoken language, such as de")
    arguments = parser.parse_args()
    try:
        recognizer = BundleRecognizer(arguments.bundle, arguments.variant, preload=False)
        for path in arguments.audio:
            text = recognizer.transcribe(path, language=arguments.language).text
            sys.stdout.buffer.write(f"{text}\n".encode())
    except AsrportError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
