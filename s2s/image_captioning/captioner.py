"""`s2s.translate`, with the spellings of Sockeye's image_captioning.captioner."""

import sys
from collections.abc import Sequence

from s2s import translate
from s2s.image_captioning.train import respelt


def main(argv: Sequence[str] | None = None) -> int:
    return translate.main(respelt(argv))


if __name__ == "__main__":
    sys.exit(main())
