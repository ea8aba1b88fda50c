"""Finds the transcripts in a folder, and the words in running text."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path

from s2s.config.options import require
from s2s.text.spelling import APOSTROPHES
from s2s.text.words import is_silent

_SUFFIXES = (".txt", ".lab")
_NOT_SPEECH = re.compile(r"<[^\s<>]*>|\[[^\s\[\]]*\]|\{[^\s{}]*\}")  # such as <unk> and [laughter]
_INSIDE_WORDS = f"{APOSTROPHES}-‐‑._·"
_BREAK = re.compile(r"\s+|--+|\.\.+")


def transcript_files(folder: str, output: str | None) -> list[str]:
    """Lists the transcripts in a folder and its subfolders, apart from hidden ones."""
    found = (path for path in Path(folder).rglob("*") if path.suffix.lower() in _SUFFIXES and path.is_file())
    paths = sorted(path for path in found if not any(part[0] == "." for part in path.relative_to(folder).parts))
    require(paths, f"--input {folder} holds no .txt or .lab file", "name a folder of transcripts, or a file")
    if output and Path(output).suffix.lower() in _SUFFIXES:
        is_inside = Path(output).resolve().is_relative_to(Path(folder).resolve())
        require(not is_inside, f"--output {output} would be one of the transcripts in {folder}", "put it elsewhere")
    return list(map(str, paths))


def _ends_a_word(character: str) -> bool:
    return unicodedata.category(character)[0] == "P" and is_silent(character) and character not in _INSIDE_WORDS


def words_of(line: str, is_known: Callable[[str], bool]) -> Iterator[str]:
    """Yields the words without the punctuation around them. A known word keeps its own, as `'em` and `etc.` do."""
    line = _NOT_SPEECH.sub(" ", line)
    line = line.translate({ord(character): " " for character in set(line) if _ends_a_word(character)})
    for word in _BREAK.split(line):
        bare = word.strip("".join(filter(is_silent, set(word))))
        if bare:
            has_own_marks = bare != word and is_known(word) and not (word.endswith(".") and is_known(bare))
            yield word if has_own_marks else bare
