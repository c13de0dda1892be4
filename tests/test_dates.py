"""The dates module, against datetime and pandas."""

import random
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pandas as pd
from module_harness import both_ways, check_errors, check_values
from stdlib_harness import evaluate

# A half-hour change, changes at midnight, a skipped day, and summer time that is negative.
ZONES = ["Europe/Oslo", "Australia/Lord_Howe", "America/Sao_Paulo", "Pacific/Apia", "Europe/Dublin", "UTC"]


def test_moments_agree_with_datetime():
    rng = random.Random(1)
    spans = [(-62135000000, 253402000000), (-3e9, 3e9), (0, 2e9)]
    cases = [
        [rng.randrange(*map(int, rng.choice(spans))) + rng.choice([0, 0.25]), rng.choice(ZONES)] for _ in range(600)
    ]
    setup = """use dates
        fn all_of(t, zone)
          return [local_time(t, zone), format_time(t, zone), parse_time(format_time(t, zone), "Asia/Tokyo"),
            format_time(t, zone, "%j %s %%s %Z"), format_time(t, zone, "%Y%y %m%d é%H%M%S.%f %a%A %b%B")]
        end"""
    found = evaluate("map_each(cases, fn(c) all_of(c[0], c[1]) end)", setup=setup, native=True, cases=cases)
    for (moment, zone), (parts, *texts) in zip(cases, found, strict=True):
        time = datetime.fromtimestamp(moment, ZoneInfo(zone))
        fields = time.timetuple()
        assert list(parts.values()) == [*fields[:6], time.microsecond, *fields[6:8], time.utcoffset().total_seconds()]
        assert texts == [
            time.isoformat(),
            moment,
            time.strftime(f"%j {int(moment // 1)} %%s %Z"),
            time.strftime("%Y%y %m%d é%H%M%S.%f %a%A %b%B"),
        ]


def test_every_quarter_hour_around_a_change():
    days = ["2024-03-31", "2024-04-07", "2018-11-04", "2011-12-30", "2024-10-27"]
    days = [*zip(ZONES, days, strict=False), ("Europe/Oslo", "2024-10-27"), ("America/Sao_Paulo", "2018-02-18")]
    cases = [
        [str(datetime.fromisoformat(day) + timedelta(minutes=15 * step)), zone]
        for zone, day in days
        for step in range(-8, 104)
    ]
    setup = """use dates
        fn readings(c)
          return map_each(["earlier", "later", "usual", "refuse"], fn(way) try(parse_time(c[0], c[1], unclear=way)) end)
        end"""
    found = evaluate("map_each(cases, readings)", setup=setup, native=True, cases=cases)
    problems = set()
    for (text, zone), (*chosen, strict) in zip(cases, found, strict=True):
        first, second = (
            datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(zone), fold=n).timestamp() for n in (0, 1)
        )
        assert [each["value"] for each in chosen] == [min(first, second), max(first, second), first]
        problem = "" if first == second else "happens twice" if first < second else "does not exist"
        assert (strict["ok"], problem in strict["error"]) == (not problem, True)
        problems.add((problem, zone))
    assert len(problems) == 12


def test_arithmetic_agrees_with_pandas():
    rng = random.Random(2)
    cases = [
        [
            f"{rng.randrange(1990, 2030)}-{rng.choice(['01-31', '02-28', '03-30', '08-31', '12-01'])} 12:30",
            rng.choice(ZONES[:3]),
        ]
        + [rng.randrange(-30, 30) for _ in range(3)]
        for _ in range(200)
    ]
    setup = """use dates
        fn results(c)
          let t = parse_time(c[0], c[1])
          let later = add_calendar(t, c[1], c[2], c[3], c[4])
          return [later, days_between(t, later, c[1]),
            map_each(["day", "week", "month", "quarter", "year"], fn(unit) start_of(t, unit, c[1]) end)]
        end"""
    found = evaluate("map_each(cases, results)", setup=setup, native=True, cases=cases)
    for (text, zone, years, months, days), ours in zip(cases, found, strict=True):
        time = pd.Timestamp(text)
        later = time + pd.DateOffset(years=years, months=months, days=days)
        starts = [time.to_period(unit).start_time.to_pydatetime().replace(tzinfo=ZoneInfo(zone)) for unit in "DWMQY"]
        assert ours == [later.tz_localize(zone).timestamp(), (later - time).days, [each.timestamp() for each in starts]]


@both_ways
def test_examples(native):
    expected = {
        'moment_at(2024, 2, 29, 5, 30, 1.5, "+05:30")': 1709164801.5,
        'parse_time(" 31/01/24 5pm ", "-01:00", "%d/%m/%y %I%p")': 1706724000,
        'parse_times(["1970-01-02", "1970-01-01T01:00Z"], "Asia/Tokyo")': [54000, 3600],
        'format_time(start_of(1541332800, "day", "America/Sao_Paulo"))': "2018-11-04T03:00:00+00:00",
        'add_calendar(1729992600, "Europe/Oslo")': 1729992600,
        "format_time(59.9999999)": "1970-01-01T00:01:00+00:00",
        "[days_in_month(1900, 2), days_in_month(2000, 2), days_in_month(2023, 12)]": [28, 29, 31],
    }
    check_values("use dates", expected, native)


def test_mistakes():
    patterns = {
        'local_time(0, "Europe/Olso")': 'did you mean "Europe/Oslo"',
        'parse_time("2024-01-01T00:00Z", "../passwd")': "no time zone",
        'local_time(0, "Europe")': "no time zone",
        'local_time(0, "")': "no time zone",
        "moment_at(2023, 2, 29)": "no date 2023-02-29",
        "moment_at(2023, 2, 1, 24)": "no time 24:00:00",
        'parse_time("01/02/2024")': "not an ISO 8601 date",
        'parse_time("2024-02-30")': "no date 2024-02-30",
        'parse_time("2024-02-30T00:00Z")': "day is out of range",
        'parse_time("1 EST", format="%H %Z")': "ambiguous",
        'parse_time("2024-01-01", unclear="first")': "must be refuse",
        "format_time(0 / 0)": "outside the years",
        "add_calendar(0, years=9000)": "outside the years",
        'start_of(0, "hour")': "takes day, week",
    }
    check_errors("use dates", patterns)
