"""The dependencies between systems."""

from collections.abc import Container, Mapping
from graphlib import CycleError, TopologicalSorter

from senone.experiment.systems.base import Dependency, System
from senone.utils.errors import InputError
from senone.utils.suggestions import suggest_choice


def sort_by_dependencies(systems: Mapping[str, System]) -> list[str]:
    """Check each system's dependencies, and return the names with dependencies first."""
    graph = {}
    for name, system in systems.items():
        dependencies = system.list_dependencies()
        for dependency in dependencies:
            _check_dependency(name, dependency, systems)
        graph[name] = [dependency.system_name for dependency in dependencies]
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]  # Each system in it depends on the next.
        dependencies = systems[cycle[0]].list_dependencies()
        dependency = next(item for item in dependencies if item.system_name == cycle[1])
        raise InputError(
            f"systems.{cycle[0]}.{dependency.key}: {' -> '.join(cycle)} is a cycle. "
            f"{_suggest_system(dependency, systems, cycle)}"
        ) from None


def find_tree_owner(name: str, systems: Mapping[str, System]) -> str:
    """Return the system whose decision tree, and so whose decoding graph, `name` uses."""
    while systems[name].reuses_parent_tree and (parent := systems[name].parent):
        name = parent
    return name


def find_base_system(name: str, systems: Mapping[str, System]) -> str:
    """Return the nearest ancestor that is not a trained network, or else the first network.

    A network takes any tree or feature transforms from this system's model.
    """
    while systems[name].is_network and (parent := systems[name].parent):
        name = parent
    return name


def find_first_aligner(name: str, systems: Mapping[str, System]) -> str:
    """Return the system at the start of the chain of alignments that leads to `name`."""
    while ancestor := systems[name].aligner or systems[name].parent:
        name = ancestor
    return name


def _check_dependency(name: str, dependency: Dependency, systems: Mapping[str, System]) -> None:
    target = dependency.system_name
    if target not in systems:
        problem = f"there is no system {target!r}"
    elif dependency.needs_hmm and not systems[target].has_hmm:
        problem = f"{target!r} has no HMM, so it cannot align"
    else:
        return
    suggestion = _suggest_system(dependency, systems, [name])
    raise InputError(f"systems.{name}.{dependency.key}: {problem}. {suggestion}")


def _suggest_system(
    dependency: Dependency, systems: Mapping[str, System], excluded_names: Container[str]
) -> str:
    choices = [
        name
        for name, system in systems.items()
        if name not in excluded_names and (system.has_hmm or not dependency.needs_hmm)
    ]
    if not choices:
        return "Add `mono: {kind: mono}`, and name it here."
    return suggest_choice(dependency.system_name, choices)
