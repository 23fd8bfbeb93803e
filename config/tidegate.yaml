# yaml-language-server: $schema=tidegate.schema.json
timezone: America/New_York

jobs:
  hourly:
    cron: "5 * * * *"
    batch: month                # a backfill runs the step once for each month of hours
    call: weather:summarize_hours

  daily:
    cron: "0 3 * * *"
    depends_on: [hourly]        # the 23, 24 or 25 hours that cover the day
    parallel: true
    steps:
      - {name: sum, call: "weather:sum_hours"}
      - {name: report, call: "weather:report_day", after: [sum]}

  monthly:
    cron: "0 4 1 * *"
    period: month
    depends_on: [daily]
    call: weather:sum_days
