import time
from contextlib import suppress
from datetime import datetime
from itertools import product
from random import Random
from zoneinfo import ZoneInfo

import pytest
from freezegun import freeze_time

from tests.signals.timelines import build_timeline, parse_instant
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.time_parsing import find_instance, parse_range
from tidegate.signals.time.local_datetime import LocalDateTime
from tidegate.signals.time.zone_names import load_zone

NEW_YORK = ZoneInfo("America/New_York")
NOW = parse_instant("2026-03-04T02:00")  # still 3 March in New York


@pytest.mark.parametrize(
    ("texts", "start", "end"),
    [
        (["202603", "2026-03", "2026/3"], "2026-03-01T00:00-05:00", "2026-04-01T00:00-04:00"),
        (["20260303", "2026-03-03", "2026/03/03", " 2026-3-3 ", "ToDay"], "2026-03-03T05:00", "2026-03-04T05:00"),
        (["March 2026", "mar 2026", "03/2026", "mars 2026"], "2026-03-01T00:00-05:00", "2026-04-01T00:00-04:00"),
        (
            ["3 Mar 2026", "03/03/2026", "March 3rd, 2026", "Tuesday, 3 March 2026", "3-Mar-26", "2026-Mar-03"],
            "2026-03-03T05:00",
            "2026-03-04T05:00",
        ),
        (
            ["3. März 2026", "3 de marzo de 2026", "2026年3月3日", "3\xa0Mar\xa02026", "3/3/26", "03MAR2026"],
            "2026-03-03T05:00",
            "2026-03-04T05:00",
        ),
        (["25.03.2026", "03/25/2026", "25-3-2026", "3/25/26", "25. 3. 2026"], "2026-03-25T04:00", "2026-03-26T04:00"),
        (["8 March 2026"], "2026-03-08T00:00-05:00", "2026-03-09T00:00-04:00"),
        (["yesterday"], "2026-03-02T05:00", "2026-03-03T05:00"),
        (["tomorrow"], "2026-03-04T05:00", "2026-03-05T05:00"),
        (["2026-11-01"], "2026-11-01T00:00-04:00", "2026-11-02T00:00-05:00"),
        (["2026110101"], "2026-11-01T01:00-04:00", "2026-11-01T01:00-05:00"),
        (["2026110101b", "2026110101B"], "2026-11-01T01:00-05:00", "2026-11-01T02:00-05:00"),
        (["202611010159"], "2026-11-01T01:59-04:00", "2026-11-01T01:00-05:00"),
        (["202611010130b"], "2026-11-01T01:30-05:00", "2026-11-01T01:31-05:00"),
        (["2026030802"], "2026-03-08T03:00-04:00", "2026-03-08T03:00-04:00"),
        (["2027010403"], "2027-01-04T03:00-05:00", "2027-01-04T04:00-05:00"),
    ],
)
def test_an_id_or_a_date_covers_its_whole_period(texts, start, end):
    assert {parse_range(text, NEW_YORK, NOW) for text in texts} == {(parse_instant(start), parse_instant(end) - 1)}


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["2026-03-03T09:00", "2026-03-03  9:00:00", "2026/03/03 09:00", "2026-03-03T09"], "2026-03-03T14:00"),
        (["2026-03-03T14:00Z", "2026-03-03t14:00:00.9z", "20260303T140000Z", "2026-03-03 14:00 UTC"], "2026-03-03T14"),
        (["2026-03-03T19:45+05:45", "2026-03-03 19:45:00 +0545", "2026-03-03T11:00-03"], "2026-03-03T14:00"),
        (["3 Mar 2026 09:00", "March 3rd, 2026 at 9am", "03.03.2026 9:00", "2026-3-3 9:00 AM"], "2026-03-03T14:00"),
        (["Tue, 03 Mar 2026 14:00:00 GMT", "3 Mar 2026 16:00 UTC+2", "3 Mar 2026 15:00 CET"], "2026-03-03T14:00"),
        (["Tue Mar  3 09:00:00 EST 2026", "03/03/2026 15:00 +0100", "3 Mar 2026 11:00 -03:00"], "2026-03-03T14:00"),
        (["3 Mar 2026 00:00", "3/3/2026 12:00 AM"], "2026-03-03T05:00"),
        (["2026-11-01T01:30", "1 Nov 2026 01:30"], "2026-11-01T01:30-04:00"),
        (["2026-03-08T02:30"], "2026-03-08T03:00-04:00"),
        (["1950-01-01T00:00:07"], "1950-01-01T05:00:07"),
        (["NOW"], "2026-03-04T02:00"),
    ],
)
def test_a_date_time_is_one_instant(texts, expected):
    assert {parse_range(text, NEW_YORK, NOW + 0.5) for text in texts} == {
        (parse_instant(expected), parse_instant(expected))
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("03/04/2026", r"ambiguous.*3 April 2026 \(2026-04-03\) or 4 March 2026 \(2026-03-04\).*YYYY-MM-DD"),
        ("25.03.26", "ambiguous.*2026-03-25.*2025-03-26"),
        ("3 listopada 2026", "ambiguous.*2026-10-03.*2026-11-03"),  # Croatian and Polish
        ("3 Mar 2026 14:00 IST", "several time zones use IST"),
        ("Mon 3 Mar 2026", "2026-03-03 is a Tuesday"),
        ("7 Jan", "has no year"),
        ("Mar 26", "has no year"),
        ("31.02.2026", "does not exist"),
        ("2026-13-03", "does not exist"),
        ("2026-13-03 2pm", "not a time"),
        ("31 Feb 2026", "not a time"),
        ("3 Mar 1026", "1900 to 2999"),
        ("2026", "not a time"),
        ("3 days ago", "not a time"),
        ("3.4.26 10:00", "ambiguous"),
        ("2026-02-30", "does not exist"),
        ("2026030324", "does not exist"),
        ("2026-03-03T25:00", "does not exist"),
        ("9999-01-01", "1900 to 2999"),
        ("0001-01-01T00:00Z", "1900 to 2999"),
        ("2026030301b", "not repeated in America/New_York"),
        ("10:00", "not a time"),
        ("", "not a time"),
    ],
)
def test_an_invalid_time_names_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse_range(text, NEW_YORK, NOW)


def test_an_ambiguous_zone_abbreviation_is_resolved_in_the_jobs_zone():
    assert parse_range("3 Jul 2026 14:00 BST", ZoneInfo("Europe/London"), NOW)[0] == parse_instant("2026-07-03T13:00")


def test_every_numeric_date_is_parsed_exactly_or_rejected_as_ambiguous():
    for first, second in product([1, 2, 12, 13, 30, 31], repeat=2):
        expected = set()
        for month, day in ((first, second), (second, first)):
            with suppress(ValueError):
                expected.add(datetime(2026, month, day, tzinfo=NEW_YORK).timestamp())
        if len(expected) == 1:
            assert {parse_range(f"{first}/{second}/2026", NEW_YORK, NOW)[0]} == expected
        else:
            with pytest.raises(InputError, match="ambiguous" if expected else "does not exist"):
                parse_range(f"{first}/{second}/2026", NEW_YORK, NOW)


def test_any_text_is_a_time_or_an_input_error():
    random = Random(3)
    samples = ["2026-03-08T02:30:00.5+05:45", "202611010130b", "2999-12-31 23:59", "1900/01/01", "190001", "3 Mar 2026"]
    accepted_count = 0
    for _ in range(500):
        text = list(random.choice(samples))
        for _ in range(random.randint(1, 3)):
            text[random.randrange(len(text))] = random.choice([*"0123456789-/:TZb+ \0\u0663\udc80", "", "9" * 5000])
        with suppress(InputError):
            first, last = parse_range("".join(text), NEW_YORK, NOW)
            assert first <= last + 1
            accepted_count += 1
            find_instance(build_timeline("0 2 * * *", "America/New_York"), "".join(text), NOW)
    assert accepted_count > 20


@freeze_time("2026-03-09 03:00")
def test_today_is_the_day_in_the_jobs_zone():
    assert find_instance(build_timeline("0 2 * * *", "America/New_York"), "today", time.time()).id == "20260308"


@pytest.mark.parametrize(
    ("cron", "text", "expected"),
    [
        ("0 2 * * *", " 20260303 ", "20260303"),
        ("0 2 * * *", "2026-03-03", "20260303"),
        ("0 2 5 * *", "2026-03", "20260305"),
        ("5 * * * *", "2026110101B", "2026110101b"),
        ("5 * * * *", "2026-03-03 14:00", "2026030314"),
    ],
)
def test_an_instance_is_found_by_id_or_by_time(cron, text, expected):
    assert find_instance(build_timeline(cron, "America/New_York"), text, NOW).id == expected


@pytest.mark.parametrize(
    ("cron", "text", "message"),
    [
        ("0 6 * * 1-5", "20260301", "yyyyMMdd, .* 20260227 and 20260302"),
        ("5 * * * *", "2026030802", "yyyyMMddHH, .* 2026030801 and 2026030803"),
        ("5 * * * *", "2026-03-08", "23 instances, 2026030800 to 2026030823.*--from and --to"),
        ("0 2 * * *", "soon", "not a time.*yyyyMMdd, such as 20260303"),
    ],
)
def test_a_text_that_names_no_single_instance_gets_a_suggestion(cron, text, message):
    with pytest.raises(InputError, match=message):
        find_instance(build_timeline(cron, "America/New_York"), text, NOW)


@pytest.mark.parametrize(
    "text", ["2026-11-01T01:30:00-04:00", "2026-11-01T01:30:00-05:00", "1950-06-01T12:00:09-04:00"]
)
def test_a_local_datetime_keeps_the_fold_of_a_repeated_hour(text):
    local_time = LocalDateTime.from_instant(parse_instant(text), load_zone("America/New_York"))
    assert (local_time.isoformat(), local_time.int_timestamp) == (text, parse_instant(text))
    assert local_time.add(hours=1).int_timestamp == parse_instant(text) + 3600
