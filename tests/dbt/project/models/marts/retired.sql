{{ config(enabled=false) }}
select * from {{ ref('daily_weather') }}
