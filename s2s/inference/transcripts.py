"""Finds the transcripts in a folder, and the words in running text."""

from collections.abc import Callable, Iterator
from pathlib import Path

from s2s.config.options import require
from s2s.text.words import is_silent, with_words_apart

_SUFFIXES = (".txt", ".lab")


def transcript_files(folder: str, output: str | None) -> list[str]:
    """Lists the transcripts in a folder and its subfolders, apart from hidden ones."""
    found = (path for path in Path(folder).rglob("*") if path.suffix.lower() in _SUFFIXES and path.is_file())
    paths = sorted(path for path in found if not any(part[0] == "." for part in path.relative_to(folder).parts))
    require(paths, f"--input {folder} holds no .txt or .lab file", "name a folder of transcripts, or a file")
    if output and Path(output).suffix.lower() in _SUFFIXES:
        is_inside = Path(output).resolve().is_relative_to(Path(folder).resolve())
        require(not is_inside, f"--output {output} would be one of the transcripts in {folder}", "put it elsewhere")
    return list(map(str, paths))


def words_of(line: str, is_known: Callable[[str], bool]) -> Iterator[str]:
    """Yields the words without the punctuation around them. A known word keeps its own, as `'em` and `etc.` do."""
    for word in with_words_apart(line).split():
        bare = word.strip("".join(filter(is_silent, set(word))))
        if bare:
            has_own_marks = bare != word and is_known(word) and not (word.endswith(".") and is_known(bare))
            yield word if has_own_marks else bare
