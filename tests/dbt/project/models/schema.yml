groups:
  - name: climate
    owner: {name: climate-team}

sources:
  - name: raw
    tables:
      - name: readings
        config:
          meta:
            external_location: "read_csv('readings.csv', all_varchar = true)"

models:
  - name: daily_weather
    description: The readings of each airport and UTC day.
    config:
      meta: {owner: forecasting}
    columns:
      - name: temp_f_sum
        data_tests: [not_null]
      - name: airport
        data_tests:
          - relationships:
              arguments: {to: "ref('airports')", field: airport}
  - name: city_weather
    config: {group: climate}
    columns:
      - name: city
        data_tests:
          - accepted_values:
              arguments: {values: [New York]}
              config: {severity: warn}

unit_tests:
  - name: airports_of_one_city_are_summed
    model: city_weather
    given:
      - input: ref('daily_weather')
        rows: [{airport: JFK, reading_count: 1}, {airport: LGA, reading_count: 2}]
      - input: ref('airports')
    expect:
      rows: [{city: New York, reading_count: 3}]
