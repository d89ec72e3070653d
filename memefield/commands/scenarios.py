def scenarios(name: str | None = None, /) -> None:
    """List the built-in scenarios, or print one as commented TOML.

    Parameters
    ----------
    name
        A built-in name or a TOML file.
    """
    from world.scenarios.loading import load_built_in_scenarios, load_plan
    from world.scenarios.toml_writer import format_plan_as_toml

    if name is not None:
        print(format_plan_as_toml(load_plan(name)), end="")
        return
    width = max(map(len, load_built_in_scenarios()))
    for scenario_name, table in load_built_in_scenarios().items():
        print(f"{scenario_name:{width}}  {table['about']}")
