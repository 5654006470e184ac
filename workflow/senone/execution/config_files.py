"""Correct Snakemake's reading of config files. A profile imports this, so it must stay light."""

import copy
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from snakemake.common import configfile
from snakemake.utils import update_config

from senone.experiment.config_file import ANCHOR_KEY_PREFIX, read_config_file
from senone.utils.errors import InputError


def install_config_check() -> None:
    """Check each config file before Snakemake loads it, which precedes the Snakefile.

    Snakemake blames every syntax error on tabs, and overflows its stack on a recursive alias.
    """
    load_config_file = configfile._load_configfile

    def check_and_load(source: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(source, str | Path) and Path(source).is_file():
            try:
                read_config_file(Path(source))
            except InputError as error:
                sys.exit(f"Error: {error}")
        return load_config_file(source, *arguments, **options)

    configfile._load_configfile = check_and_load


def reread_config(workflow: Any, config: Mapping[str, Any]) -> dict[str, Any]:
    """Return Snakemake's `config`, with each setting that came from a file read by senone's rules.

    A setting that a Snakefile has computed or changed stays as it is.
    """
    snakemake_settings: dict[str, Any] = {}
    reread_settings: dict[str, Any] = {}
    # Files on the command line override those of `configfile:` directives.
    command_line_paths = list(workflow.overwrite_configfiles or ())
    directive_paths = [path for path in workflow.configfiles if path not in command_line_paths]
    for path in directive_paths + command_line_paths:
        file_settings = read_config_file(Path(path))
        loaded_settings = configfile.load_configfile(path)
        update_config(reread_settings, file_settings or copy.deepcopy(loaded_settings))
        update_config(snakemake_settings, loaded_settings)
    for settings in snakemake_settings, reread_settings:
        update_config(settings, copy.deepcopy(dict(workflow.config_settings.config or {})))

    # As a module, the workflow may get one section of the file.
    sections = [(snakemake_settings, reread_settings)]
    for key, section in snakemake_settings.items():
        if isinstance(section, dict) and "corpus" in section and key in reread_settings:
            sections.append((section, reread_settings[key]))
    corrected = {}
    for key, value in config.items():
        if str(key).startswith(ANCHOR_KEY_PREFIX):
            continue
        corrected[key] = value
        for loaded, reread in sections:
            is_same_experiment = loaded.get("name") == config.get("name")
            if is_same_experiment and key in reread and loaded.get(key) == value:
                corrected[key] = reread[key]
    return corrected
