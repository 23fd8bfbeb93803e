"""The executors, which run attempts in processes that outlive the scheduler."""
