"""Read requirements.lock."""

from packaging.requirements import Requirement

from workspace import ROOT


def read_lock():
    lines = (ROOT / "requirements.lock").read_text().splitlines()
    return [Requirement(line) for line in lines if not line.startswith("#")]


def read_locked_versions(python_version):
    """Return each package's locked version on Linux with `python_version`, such as "3.12"."""
    marker_values = {
        "python_version": python_version,
        "python_full_version": f"{python_version}.0",
        "sys_platform": "linux",
    }
    return {
        requirement.name: str(requirement.specifier).removeprefix("==")
        for requirement in read_lock()
        if not requirement.marker or requirement.marker.evaluate(marker_values)
    }
