{{ config(materialized='table') }}
select city, sum(reading_count) as reading_count, sum(temp_f_sum) as temp_f_sum
from {{ ref('daily_weather') }} join {{ ref('airports') }} using (airport)
group by all
