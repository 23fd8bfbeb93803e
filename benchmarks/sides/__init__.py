"""One module for each system, with one function, `measure_WORKLOAD`, for each workload that it takes part in.

A function gets a size and a stopwatch, and runs in an empty current directory. It checks that all its work was done and
recorded, and returns its figure:

    chain(steps)      steps a second, through one chain of no-op steps
    backfill(days)    instances a second: hourly, to hourly, to daily, all no-op calls
    shell(days)       the same, each running `/bin/sh -c true`
    handoff(count)    median milliseconds from an instance's end to its dependant's start, by the steps' own clocks
    fires(jobs)       milliseconds from the due instant to the last step's start, by the steps' own clocks
    workers(count)    independent no-op calls a second, through PostgreSQL, 8 at once
    worker_series     the same, one at a time

The last two also get `databases`, the URLs of empty databases of which they take one, and the URL of a `broker`.

Left out on every side: starting the interpreter, imports, reading the definitions, creating the empty store, and the
check afterwards. Everything else is timed.
"""
