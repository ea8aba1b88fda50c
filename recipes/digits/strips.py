"""Writes strips of scikit-learn's handwritten digits as arrays, with their readings.

    python strips.py FOLDER [TRAINING_STRIPS]

A strip has a vector for each column of pixels. No image is in more than one of the three sets.
"""

import sys
from pathlib import Path

import numpy as np

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
TEST_IMAGES, DEV_IMAGES = 360, 180
TEST_DIGITS, MOST_DIGITS = 5, 6


def write_set(folder: Path, name: str, images: np.ndarray, labels: np.ndarray, lengths: np.ndarray) -> None:
    rng = np.random.default_rng(1)
    (folder / name).mkdir(parents=True, exist_ok=True)
    rows = []
    for number, length in enumerate(lengths):
        chosen = rng.integers(len(images), size=length)
        np.save(folder / name / f"{number}.npy", np.hstack(list(images[chosen])).T)
        rows.append(f"{name}/{number}.npy\t{' '.join(NAMES[label] for label in labels[chosen])}\n")
    (folder / f"{name}.tsv").write_text("".join(rows), encoding="utf-8")


def main(folder: Path, count: int) -> None:
    try:
        from sklearn.datasets import load_digits
    except ImportError:
        sys.exit("error: the digits come with scikit-learn; run `pip install scikit-learn`")
    digits, rng = load_digits(), np.random.default_rng(0)
    images = (digits.images / 8 - 1).astype(np.float32)
    test, dev, train = np.split(rng.permutation(len(images)), [TEST_IMAGES, TEST_IMAGES + DEV_IMAGES])
    for name, rows, lengths in (
        ("train", train, rng.integers(1, MOST_DIGITS + 1, count)),
        ("dev", dev, np.full(min(count, 300), TEST_DIGITS)),
        ("test", test, np.full(min(count, 1000), TEST_DIGITS)),
    ):
        write_set(folder, name, images[rows], digits.target[rows], lengths)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 6000)
