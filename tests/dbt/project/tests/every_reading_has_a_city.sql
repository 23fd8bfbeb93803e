select 1
where (select sum(reading_count) from {{ ref('city_weather') }})
    != (select sum(reading_count) from {{ ref('daily_weather') }})
