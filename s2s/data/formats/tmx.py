"""TMX translation memories. Each language is a column, and `srclang` names the first."""

import itertools
import re
from xml.etree.ElementTree import ParseError

from s2s.config.data import TableConfig
from s2s.data.formats.records import Blocks, Record
from s2s.data.reader import InputFile
from s2s.errors import InputError
from s2s.text.characters import UNSPACED

_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_INLINE_CODES = ("bpt", "ept", "it", "ph", "ut")


def _language(code: str) -> str:
    return code.partition("-")[0]


def _tag(code: str) -> str:
    return code.lower().replace("_", "-")


def _joined(parts: list[str]) -> str:
    """Joins a segment's text. A placeholder, which is an empty part, may be a line break, so it separates words."""
    text = ""
    for before, part in itertools.pairwise(["-", *parts]):
        needs_space = not before and text[-1:].strip() and part[:1].isalnum() and not re.match(f"[{UNSPACED}]", part)
        text += " " + part if needs_space else part
    return text


class _Units:
    """An XML parser target that builds no tree, and keeps translation units only until `take` is called."""

    def __init__(self) -> None:
        from defusedxml.ElementTree import DefusedXMLParser

        self.parser = DefusedXMLParser(target=self)
        self.found: list[Record] = []
        self.usual_source = self.source = ""  # the languages that the header and the current unit name
        self.line = 0
        self.segments: dict[str, list[str]] = {}  # of the current unit, by language code
        self.code = ""
        self.in_segment = False
        self.open_codes = 0

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        name = tag.rpartition("}")[2]
        if name == "header":
            self.usual_source = _tag(attributes.get("srclang", ""))
        elif name == "tu":
            self.line, self.segments = self.parser.parser.CurrentLineNumber, {}
            self.source = _tag(attributes.get("srclang", self.usual_source))
        elif name == "tuv":
            self.code = _tag(attributes.get(_LANGUAGE) or attributes.get("lang", ""))
        elif name == "seg":
            self.in_segment = self.code not in self.segments
            self.segments.setdefault(self.code, [])
        elif name in _INLINE_CODES:
            if name == "ph":
                self.data("")
            self.open_codes += 1

    def data(self, text: str) -> None:
        if self.in_segment and not self.open_codes:
            self.segments[self.code].append(text)

    def end(self, tag: str) -> None:
        name = tag.rpartition("}")[2]
        if name == "seg":
            self.in_segment = False
        elif name in _INLINE_CODES:
            self.open_codes -= 1
        elif name == "tu":
            self.found.append((self.line, self._cells() or None))

    def _cells(self) -> dict[str, str]:
        """Returns the unit's segments by their whole language tags, with the source language first."""
        source = self.source
        codes = sorted(self.segments, key=lambda code: (code != source, _language(code) != _language(source)))
        return {code: _joined(self.segments[code]) for code in codes}

    def take(self) -> list[Record]:
        found, self.found = self.found, []
        return found


def read(file: InputFile, config: TableConfig) -> Blocks:
    from defusedxml import DefusedXmlException

    units = _Units()
    try:
        for chunk in file.chunks():
            units.parser.feed(chunk)
            yield units.take()
        units.parser.close()
    except DefusedXmlException:
        raise InputError(f"{file.name} declares XML entities, which s2s does not expand", "remove them") from None
    except (ParseError, ValueError, LookupError) as error:
        yield units.take()
        raise InputError(f"{file.name} is not well-formed XML ({error})", "correct it, or export it again") from None
