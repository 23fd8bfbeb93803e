"""The scheduler: definitions, engine, dispatch policy, store, executors, runtime and interfaces."""
