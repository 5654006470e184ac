"""Export one shard's features or network outputs, and record the location of each utterance."""

from pathlib import Path

from senone.config.export import ExportConfig
from senone.corpus import SETS
from senone.corpus.export import export_shard
from senone.execution.job_context import open_job
from senone.formats import FrameStore
from senone.formats.feature_metadata import FeatureMetadata

with open_job(snakemake):
    config: ExportConfig = snakemake.params.config
    inputs = snakemake.input
    output_directory = Path(snakemake.output.shard_directory)
    toolkit, output_name = snakemake.wildcards.export.split("_")
    if output_name == "features":
        store = FrameStore(*inputs.features)
        matrices = store.items()
        frame_shift = FeatureMetadata.from_header(store.metadata).frame_shift
    else:
        from senone.inference.network_outputs import iter_network_outputs
        from senone.inference.recognizer import Recognizer

        # The rule has a graph only for an adapted network, whose fMLLR passes decode.
        recognizer = Recognizer(
            inputs.model,
            graph_path=inputs.graph or None,
            decode_config=snakemake.params.decode_config,
        )
        reader = recognizer.open_features(inputs.features, inputs.speakers, inputs.vectors)
        sets = SETS if output_name == "bottleneck" else config.sets
        matrices = iter_network_outputs(recognizer, output_name, reader, inputs.table, sets)
        frame_shift = recognizer.metadata.features.frame_shift
    export_shard(output_directory, toolkit, matrices, frame_shift, config.compress)
