def bench(*sections: str, scale: float = 1.0) -> None:
    """Measure speed and memory on this machine, beside other libraries.

    Parameters
    ----------
    sections
        Any of commands, runs, scaling, worlds, methods, parts, clock, falcon, sarsa, envs and dqn;
        by default all.
    scale
        Multiplies the length of every measurement. 0.01 only shows that they work.
    """
    from broker.process.scheduling import use_one_thread

    use_one_thread()
    from memefield.benchmarks.runner import print_sections

    print_sections(sections, scale)
