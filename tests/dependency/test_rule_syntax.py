import random

import pytest

from tidegate.dependency.rule import LAST_DAY, Offset, OffsetRange
from tidegate.dependency.rule_syntax import format_over, parse_days, parse_hours, parse_over, parse_weekdays
from tidegate.signals.errors import InputError


@pytest.mark.parametrize(
    "text", ["previous", "latest", "-1d", "-6d..0d", "-1mo", "0mo..0d", "0mo..-1d", "-30m..0m", "0w..0mo", "-1d..-1h"]
)
def test_over_is_written_as_it_was_read(text):
    assert format_over(parse_over(text)) == text


def test_over_ignores_case_and_spaces():
    assert parse_over(" -1 MO .. +2d ") == OffsetRange(Offset(-1, "mo"), Offset(2, "d"))


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("0d..-6d", "write -6d..0d"),
        ("0d..-1mo", "backwards"),
        ("-1d..-2w", "backwards"),
        ("-99999d..0d", "20 years"),
        ("yesterday", "such as -1d"),
        ("-1y", "units"),
        ("-1d..", "cannot read"),
        ("-" + "9" * 5000 + "d", "cannot read"),
    ],
    ids=lambda value: value[:12],
)
def test_bad_over(text, hint):
    with pytest.raises(InputError, match=hint):
        parse_over(text)


@pytest.mark.parametrize(
    ("parse", "items", "values"),
    [
        (parse_hours, ["0", " 9 .. 11", "09"], (0, 9, 10, 11)),
        (parse_hours, ["22..2"], (0, 1, 2, 22, 23)),
        (parse_days, ["15", "LAST", "1"], (LAST_DAY, 1, 15)),
        (parse_days, ["30..last"], (LAST_DAY, 30, 31)),
        (parse_days, ["last..2"], (LAST_DAY, 1, 2)),
        (parse_days, ["30..1"], (1, 30, 31)),
        (parse_weekdays, ["Friday", "tues"], (1, 4)),
        (parse_weekdays, ["fri..mon"], (0, 4, 5, 6)),
    ],
)
def test_filters(parse, items, values):
    assert parse(items) == values


@pytest.mark.parametrize(
    ("parse", "items"),
    [(parse_hours, ["24"]), (parse_hours, ["9-17"]), (parse_days, ["0"]), (parse_weekdays, ["1"]), (parse_days, [])],
)
def test_bad_filters(parse, items):
    with pytest.raises(InputError, match="such as"):
        parse(items)


def test_any_text_is_read_or_refused():
    rng = random.Random(0)
    pieces = ["-", "+", "..", "..", ".", " ", "0", "1", "31", "9" * 25, "²", "٣", "\0", "\n", "d", "mo", "m", "h", "w"]
    pieces += ["-1d", "2w", "last", "mon", "previous"]
    accepted = set()
    for _ in range(10_000):
        text = "".join(rng.choices(pieces, k=rng.randrange(5)))
        for parse in (parse_over, parse_hours, parse_days, parse_weekdays):
            try:
                value = parse(text if parse is parse_over else [text])
            except InputError:
                continue
            accepted.add(parse)
            assert parse_over(format_over(value)) == value if parse is parse_over else value
    assert len(accepted) == 4
