"""`s2s.score`, with the spellings of Sockeye's image_captioning.score."""

import sys
from collections.abc import Sequence

from s2s import score
from s2s.image_captioning.train import respelt


def main(argv: Sequence[str] | None = None) -> int:
    return score.main(respelt(argv))


if __name__ == "__main__":
    sys.exit(main())
