"""Counts the CPUs that this process can use."""


def count_usable_cpus() -> int:
    """Return the smaller of the CPU affinity's size and the container's CPU quota, rounded up."""
    from loky import cpu_count  # takes 0.1 s to import, which a single run need not pay

    return cpu_count()
