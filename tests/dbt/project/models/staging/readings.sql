{{ config(materialized='ephemeral', event_time='observed_at') }}
select time_utc::timestamp as observed_at, airport, temp_f from {{ source('raw', 'readings') }}
