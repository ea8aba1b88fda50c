"""Writes rows in each format, as other programs do."""

import csv
import io
import json
from xml.sax.saxutils import escape

import openpyxl


def delimited(rows, delimiter=",", quoting=csv.QUOTE_MINIMAL):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(rows)
    return text.getvalue()


def workbook(*sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for rows in sheets:
        sheet = book.create_sheet()
        for number, row in enumerate(rows, 1):
            for column, value in enumerate(row, 1):
                cell = sheet.cell(number, column, value)
                if isinstance(value, str):
                    cell.data_type = "s"
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def jsonl(names, rows):
    return "".join(json.dumps(dict(zip(names, row, strict=True))) + "\n" for row in rows)


def tmx_of(units, srclang="en", prologue=""):
    body = "".join(
        "<tu>" + "".join(f'<tuv xml:lang="{code}"><seg>{text}</seg></tuv>' for code, text in unit.items()) + "</tu>\n"
        for unit in units
    )
    head = f'<?xml version="1.0" encoding="UTF-8"?>\n{prologue}<tmx version="1.4">\n<header srclang="{srclang}"/>\n'
    return f"{head}<body>\n{body}</body></tmx>\n"


def tmx(pairs):
    return tmx_of({"de": escape(target), "en": escape(source)} for source, target in pairs)


def conllu(rows):
    """From a form, a lemma and its tags."""
    lines = ["# sent_id = 1"]
    for number, (form, lemma, tags) in enumerate(rows, 1):
        upos, *feats = tags.split(";")
        lines.append(f"{number}\t{form}\t{lemma}\t{upos}\t_\t{'|'.join(feats) or '_'}\t0\tdep\t_\t_")
    return "\n".join([*lines, "", ""])


def tables(header, rows):
    """The formats that take any columns, by a file's name."""
    return {
        "plain.tsv": "".join("\t".join(row) + "\n" for row in rows),
        "excel.tsv": delimited([header, *rows], "\t", csv.QUOTE_ALL),
        "commas.csv": delimited([header, *rows]),
        "semicolons.csv": delimited([header, *rows], ";"),
        "book.xlsx": workbook([["A title"], [], header, *rows]),
        "lines.jsonl": jsonl(header, rows),
    }


def save(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
