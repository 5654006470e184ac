"""Keep Snakemake's metadata with an experiment's results."""

import os
from pathlib import Path
from typing import Any

import snakemake.workflow
from snakemake.persistence.file import FilePersistence


def install_persistence(workflow: Any, run_directory: Path) -> None:
    """Store the record of each output's params and inputs under `run_directory`.

    Without that record a changed setting is missed. There it moves with the results, and
    survives the deletion of `.snakemake`.
    """

    class ExperimentPersistence(FilePersistence):
        def __init__(self, **options: Any) -> None:
            super().__init__(**options)
            self._metadata_path = os.path.abspath(run_directory / "made")
            self._incomplete_path = os.path.abspath(run_directory / "started")
            self._fetch_max_len(self.path)  # A dry run must not create them to query the limit.

        async def finished(self, job: Any) -> None:
            if workflow.remote_exec:
                # A cluster job writes its own record, so it counts as finished even if the
                # controller has died. Snakemake allows that only under this setting.
                workflow.remote_execution_settings.immediate_submit = True
                try:
                    await super().finished(job)
                finally:
                    workflow.remote_execution_settings.immediate_submit = False
            elif not workflow.subprocess_exec:
                await super().finished(job)

    snakemake.workflow.FilePersistence = ExperimentPersistence
