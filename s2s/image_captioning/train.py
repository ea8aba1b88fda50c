"""`s2s.train`, with the spellings of Sockeye's image_captioning.train."""

import sys
from collections.abc import Sequence

from s2s import train

_SPELLINGS = {
    "-sis": "--source-image-size",
    # In Sockeye this flag adds the vector, whatever its name says.
    "--no-image-encoder-global-descriptor": "--image-encoder-global-vector",
}


def respelt(argv: Sequence[str] | None) -> list[str]:
    return [_SPELLINGS.get(word, word) for word in (sys.argv[1:] if argv is None else argv)]


def main(argv: Sequence[str] | None = None) -> int:
    return train.main(respelt(argv))


if __name__ == "__main__":
    sys.exit(main())
