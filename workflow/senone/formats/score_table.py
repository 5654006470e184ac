"""The layout of `scores.tsv`, which is the same for every kind of system."""

SCORE_COLUMNS = ("system", "set", "metric", "value")
# The display labels of the metrics that summaries show, keyed by the `metric` column.
PRIMARY_METRIC_LABELS = {"wer": "WER", "frame_accuracy": "frame accuracy", "eer": "EER"}
