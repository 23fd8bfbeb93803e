"""The running scheduler: its event loop, its timers, and the threads that check conditions and send alerts."""
