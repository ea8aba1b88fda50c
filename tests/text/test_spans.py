"""What is protected."""

import pytest

from s2s.text.spans import built_in_spans


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("It is 3.5, or 1,000,000 (or 1 000 000).", ["3.5", "1,000,000", "1 000 000"]),
        ("On 2024-03-01, 1/3/24 or 01.03.2024 at 10:30.", ["2024-03-01", "1/3/24", "01.03.2024", "10:30"]),
        ("From -5° to $20, 15% of a 12-year-old A380", ["-5°", "$20", "15%", "12", "A380"]),
        ("See https://a.org/x_(y)?q=1&r=é#top, (www.b.de/2).", ["https://a.org/x_(y)?q=1&r=é#top", "www.b.de/2"]),
        ("Write to 'jo.o'neil+1@mail.example.co.uk'.", ["jo.o'neil+1@mail.example.co.uk"]),
        ("有3个人在http://a.cn/b上，٤٢", ["3", "http://a.cn/b", "٤٢"]),
        ('<b>Hi</b> <a href="x y">there</a><br/>', ["<b>", "</b>", '<a href="x y">', "</a>", "<br/>"]),
        (
            "{name}, {{ user }}, ${x}, %s, %(n)d, %1$s, $HOME",
            ["{name}", "{{ user }}", "${x}", "%s", "%(n)d", "%1$s", "$HOME"],
        ),
        ("- a dog 🐕 &nbsp;", ["-", "🐕", "&nbsp;"]),
        ("a &#91; b @ c . a < b > c , <unk> &apos;s", []),
    ],
)
def test_spans(line, expected):
    assert [line[start:end] for start, end, _ in built_in_spans(line)] == expected
