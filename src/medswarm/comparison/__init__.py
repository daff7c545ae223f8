"""The comparison of optimizers and schedules."""
