"""Values for the fuzz tests: ordinary forms of every parser, and malformed or extreme ones."""

ORDINARY_VALUES = [
    *["0", "1", "2", "-1", "23", "0.5", "true", "false", "a", "b", "main", "us", "g", "g.a", "/a", "a.us", "A", "B"],
    *["1m", "90m", "1h", "24h", "1d", "14d", "4w", "366d", "10KB", "500m", "4Gi", "cpu", "memory", "nvidia.com/gpu"],
    *["minute", "hour", "day", "week", "month", "all", "any", "latest", "none", "previous", "kill", "fail", "run"],
    *["success", "failure", "always", "continue", "failed", "recovered", "last", "mon..fri", "sun", "9..17"],
    *["last 1m", "last 7d", "last 2mo", "last 36h", "-1d", "-6d..0d", "1mo", "NYSE", "US-NY", "JP", "ECB"],
    *["* * * * *", "5 * * * *", "0 2 * * *", "0 0 LW * *", "0 0 29 2 *", "@quarterly", "*/90 * * * *", "0 9 * * mon#5"],
    *["UTC", "America/New_York", "Pacific/Apia", "Australia/Lord_Howe", "2026-01-01", "2026-03-08T02:30", "202603"],
    *["2011-12-30", "2100-12-31", "2026-12-24..2026-12-31", "mod:function", "example.com/image:1", "part-*.csv"],
    *["tag:a", "owner:a", "*", "a*", "g.[ab]", "+a", "2+a+", "@a", "tag:a,a", "raw.clicks", "json://localhost/x"],
    *["{{ params.a }}", "{{ matrix.a == 'us' }}", "{{ steps.a.outputs.b != '0' }}", "{{ window.start }}", "${A:-b}"],
]
UNUSUAL_VALUES = [
    *["", " ", ".", "..", "/", "//", "-", "--", "=", "a=", "=a", ":", ",", "\\", "%s", "{0}", "\n", "a\nb"],
    *["\x1b", "\0", "{{ 1/0 }}", "a+" + "9" * 5000],
    *["é", "ß", "İ", "٣", "²", "²d", "😀", "\u202e", "\u2028", "nan", "inf", "1e999", "1e-999", "-0", "0x10", "1_0"],
    *["9" * 19, "9" * 400, "9" * 5000, "9" * 400 + "d", "9" * 5000 + "m", "999999999w", "0d", "1s", "1.5d", "-90m"],
    *["last", "last 0d", "last -1d", "last 99999d", "last 9999999mo", "last " + "9" * 5000 + "d", "-99999d..0d"],
    *["0001-01-01", "1900-01-01", "1969-12-31", "9999-12-31", "0001-01-01..9999-12-31", "2026-02-30", "..2026-01-01"],
    *["2026-01-02..2026-01-01", "2026-01-01T00:00+99:00", "9999-12-31T23:59-12:00", "mon..sun", "US-", "-NY", "US-X-Y"],
    *["0 0 31 2 *", "0 0 LW 2 mon", "0 0 L,LW * *", "*/0 * * * *", "0 0 */" + "9" * 5000 + " * *", "@", "0 0 1W * *"],
    *["tag:", "owner:", "tag:[", "a:b", "[", "[]", "[!]", "[z-a]", "**", "a/**b", "*a" * 200, "a" * 251, "a" * 5000],
    *["+", "@+a", "9" * 5000 + "+a", "a+²", "config.:", "config.meta.a.b:c", "path:[", "state:new", "~nobody/a"],
    *["{{", "{{ }}", "{% if %}", "{{ params }}", "{{ params[0] }}", "{{ steps }}", "{{ steps.a.outputs }}"],
    *["{{ steps[job].outputs[job] }}", "{{ matrix|first }}", "{{ params|tojson }}", "{{ '\\ud800' }}", "{{ '\\0' }}"],
    *["${", "${}", "$A", "${A:-${B}}", "://", "http://", "http://[", "http://a:b", "http://a:99999", "http://a..b"],
    *["redis://[", "redis://a:b/c?d", "postgresql://[", "postgresql://a:b,c:/?port=x", "sqlite://?a", "json://${"],
]
