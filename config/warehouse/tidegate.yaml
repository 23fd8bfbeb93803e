# yaml-language-server: $schema=../tidegate.schema.json
timezone: America/New_York
pools: {duckdb: 1}                # a DuckDB file allows one writing process
secrets:
  SIGNING_KEY: {env: REPORT_SIGNING_KEY}
calendars:
  office: {holidays: US-NY}

groups:
  warehouse:
    owner: data-platform
    jobs:
      load:
        cron: "0 3 * * *"
        matrix: {airport: [EWR, JFK, LGA]}
        steps:
          - {name: stage, call: "warehouse:stage_readings"}
          - {name: merge, call: "warehouse:merge_readings", after: [stage], pool: duckdb}
          - {name: check, call: "warehouse:check_completeness", after: [merge], pool: duckdb, allow_failure: true}
          - {name: clean_up, call: "warehouse:remove_staged_file", after: [stage, merge], when: always}

  reports:
    owner: operations
    depends_on: [warehouse.load]  # every airport, for every day in the window
    calendar: office
    params: {unit: fahrenheit}
    steps:
      - {name: summarize, call: "warehouse:summarize_readings", pool: duckdb}
      - name: publish
        call: warehouse:publish_report
        after: [summarize]
        if: "{{ steps.summarize.outputs.reading_count != '0' }}"
        secrets: [SIGNING_KEY]
    jobs:
      morning: {cron: "0 7 * * *"}                                  # Monday's covers Friday to Sunday
      month_end: {cron: "0 7 * * *", period: month, business_day: 3}
