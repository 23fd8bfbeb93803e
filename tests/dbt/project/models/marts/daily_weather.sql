{{ config(
    materialized='incremental', incremental_strategy='microbatch',
    event_time='day', batch_size='day', begin='2013-11-01', lookback=2
) }}
select
    date_trunc('day', observed_at) as day,
    airport,
    count(*) as reading_count,
    sum(nullif(temp_f, 'NA')::decimal(9, 2)) as temp_f_sum
from {{ ref('readings') }}
group by all
