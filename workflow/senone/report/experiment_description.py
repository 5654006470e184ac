"""What the report shows of an experiment's plan."""

from typing import Any, NamedTuple

from senone.experiment.result_paths import ResultPaths
from senone.formats import read_json


class SystemDescription(NamedTuple):
    kind: str
    network: str | None
    dependencies: list[str]  # The names of other systems.


class ExperimentDescription(NamedTuple):
    name: str
    systems: dict[str, SystemDescription]
    job_count: int
    config: dict[str, Any]  # With all defaults, under the keys of config files.
    package_versions: dict[str, str]


def read_experiment_description(paths: ResultPaths) -> ExperimentDescription:
    """Read the stored plan as JSON. Importing `Plan` would need pydantic in the job."""
    plan = read_json(paths.plan)
    config = plan["config"]
    systems = {
        name: SystemDescription(
            kind=system["kind"],
            network=system.get("network"),
            dependencies=list(dict.fromkeys(plan["dependencies"][name])),
        )
        for name, system in config["systems"].items()
    }
    return ExperimentDescription(config["name"], systems, plan["jobs"], config, plan["versions"])
