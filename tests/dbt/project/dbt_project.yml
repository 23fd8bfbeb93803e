name: weather
profile: weather
flags:
  send_anonymous_usage_stats: false
models:
  weather:
    marts:
      +tags: [nightly]
