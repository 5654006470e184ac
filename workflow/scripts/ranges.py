"""Sample a speaker system's chunks, or read the user's ranges files. Record what is skipped."""

from senone.config.stages import RangesStageConfig
from senone.egs.range_planner import create_range_plan
from senone.egs.ranges import write_ranges
from senone.egs.speaker_archive import read_copy_tables, select_training_utterances
from senone.execution.job_context import open_job
from senone.formats import FrameStore, write_json, write_rejection_reasons, write_tsv

with open_job(snakemake):
    config: RangesStageConfig = snakemake.params.config
    inputs = snakemake.input
    outputs = snakemake.output
    store = FrameStore(*inputs.frames)
    frame_counts = dict(read_copy_tables(inputs.copies))
    plan, counts = create_range_plan(
        store, frame_counts, config.chunks, config.range_paths, config.seed
    )
    plan.train.save(outputs.train)
    plan.held_out.save(outputs.held_out)
    write_ranges(outputs.lists, plan.train)
    write_tsv(outputs.speakers, ["label", "speaker"], enumerate(plan.speakers))
    write_json(outputs.counts, counts)
    _, exclusion_reasons = select_training_utterances(inputs.table, available_ids=())
    write_rejection_reasons(outputs.skipped, plan.skipped | exclusion_reasons)
