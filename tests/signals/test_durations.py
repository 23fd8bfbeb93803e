from contextlib import suppress
from random import Random

import pytest

from tidegate.signals.errors import InputError
from tidegate.signals.time.durations import format_duration, parse_duration


@pytest.mark.parametrize(
    ("texts", "seconds"),
    [
        (["90m", "1h30m", " 1H 30M ", "1.5h", "1 hour, 30 minutes"], 5400),
        (["500ms", ".5s"], 0.5),
        (["2w", "14 days"], 14 * 86400),
        (["0", "0s"], 0),
    ],
)
def test_parse_duration(texts, seconds):
    assert set(map(parse_duration, texts)) == {seconds}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("30", "no unit: write 30s"),
        ("-5m", "negative"),
        ("1mo", "months and years vary"),
        ("2 years", "months and years vary"),
        ("5 parsecs", "unknown unit 'parsecs'"),
        ("1h30", "give each number a unit"),
        ("1,5h", "not a duration"),
        ("1.2.3s", "not a duration"),
        ("", "not a duration"),
        ("99999999d", "too long"),
        ("9" * 500 + "s", "too long"),
    ],
    ids=lambda value: value[:12],
)
def test_an_invalid_duration_names_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse_duration(text)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0, "0s"),
        (0.04, "40ms"),
        (0.9999, "1s"),
        (2.5, "2.5s"),
        (59.99, "1m"),
        (90, "1m30s"),
        (5410, "1h30m"),
        (86399, "1d"),
        (90 * 86400 + 3600, "90d1h"),
        (-90, "-1m30s"),
    ],
)
def test_format_duration(seconds, text):
    assert format_duration(seconds) == text


def test_any_text_is_an_input_error_or_round_trips():
    random = Random(4)
    fragments = [*"0159.- smhdwe", "ms", "inf", "nan", "\u0663", "\0"]
    accepted = []
    for _ in range(5000):
        with suppress(InputError):
            accepted.append(parse_duration("".join(random.choices(fragments, k=random.randint(1, 5)))))
    assert len(accepted) > 100
    for seconds in accepted:
        assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.05, abs=0.001)
