"""Multi30k English to German, laid out in the work folder. The test set is never opened."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .processes import BenchmarkError

SOURCE, TARGET = LANGUAGES = "en", "de"
WORDS = 8000  # a side
LATENCY_LINES = 100


def read_lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").removesuffix("\n").split("\n")


def write_lines(path: Path, lines: Iterable[str]) -> Path:
    with open(path, "w", encoding="utf-8") as stream:
        stream.writelines(f"{line}\n" for line in lines)
    return path


@dataclass(frozen=True)
class Data:
    """The parts are `train`, `val`, and the start of `val` as `few` and `one`."""

    folder: Path

    def path(self, part: str, language: str = SOURCE) -> Path:
        return self.folder / f"{part}.{language}"

    def commonest(self, language: str) -> list[tuple[str, int]]:
        """Words and counts, with ties broken as s2s does, so that all toolkits know the same words."""
        counts = Counter(word for line in read_lines(self.path("train", language)) for word in line.split())
        return sorted(counts.items(), key=lambda item: item[::-1], reverse=True)[:WORDS]

    def tokens(self, language: str) -> int:
        """In the training text, with end markers."""
        return sum(len(line.split()) + 1 for line in read_lines(self.path("train", language)))

    @classmethod
    def lay_out(cls, multi30k: Path, folder: Path) -> "Data":
        data = cls(folder)
        folder.mkdir(parents=True, exist_ok=True)
        for language in LANGUAGES:
            parts = {}
            for part in ("train", "val"):
                path = multi30k / "tok" / f"{part}.lc.norm.tok.{language}"
                if not path.is_file():
                    raise BenchmarkError(f"{path} does not exist; give --data the Multi30k folder, which holds tok/")
                parts[part] = read_lines(path)
            for part, lines in (parts | {"few": parts["val"][:LATENCY_LINES], "one": parts["val"][:1]}).items():
                copy = data.path(part, language)
                if not copy.exists():
                    write_lines(folder / "partial", lines).replace(copy)
                elif read_lines(copy) != lines:
                    raise BenchmarkError(f"{copy} is from other data than {multi30k}; name a new --work folder")
        return data
