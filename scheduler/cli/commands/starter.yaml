# yaml-language-server: $schema=tidegate.schema.json
#
#   tidegate check                  find mistakes in this file
#   tidegate run daily --upstream   run the latest day, and the hours that it needs
#   tidegate status                 see what has run
#   tidegate serve                  run on schedule, with a web page

timezone: UTC                 # the zone of the times below, such as Europe/Paris

jobs:
  # Each run has a window: the complete hour or day that it is there to process.
  hourly:
    cron: "5 * * * *"         # at five past, for the hour that has just ended
    parallel: true            # several hours may run at once
    run: echo "hour from $TG_WINDOW_START to $TG_WINDOW_END"

  daily:
    cron: "0 2 * * *"         # at 02:00, for yesterday
    depends_on: [hourly]      # waits until every hour of that day is OK
    retries: 2
    run: echo "day from $TG_WINDOW_START to $TG_WINDOW_END"
