"""Resource functions, which give what each job first requests from a scheduler."""

from senone.experiment.resource_estimates import TORCH_MB, ResourceEstimator, get_file_mb

ESTIMATOR = ResourceEstimator(PLAN)
HOURS = ESTIMATOR.hours
SHARD_HOURS = ESTIMATOR.shard_hours
LEXICON_MB = ESTIMATOR.lexicon_mb
IS_SMALL = ESTIMATOR.is_small


def estimate_memory_mb(extra_mb=0):
    """Add `extra_mb` to what every job needs. It may be a function of the system's name."""
    if callable(extra_mb):
        return cache_signature(lambda wildcards: estimate_memory_mb(extra_mb(wildcards.system)))
    return ESTIMATOR.cap_memory_mb(ESTIMATOR.job_mb + extra_mb)


def estimate_minutes(minutes):
    return ESTIMATOR.cap_minutes(minutes)


def estimate_inference_minutes(base_minutes):
    """Add the time of a network's forward pass over one shard."""

    @cache_signature
    def compute_minutes(wildcards):
        return estimate_minutes(base_minutes + ESTIMATOR.estimate_forward_minutes(wildcards.system))

    return compute_minutes


def get_training_resource(field_name):
    """Return the resource function for one field of `TrainingRequest`."""
    return cache_signature(
        lambda wildcards: getattr(ESTIMATOR.get_training_request(wildcards.system), field_name)
    )


@cache_signature
def estimate_decoder_memory_mb(wildcards, input):
    decoder_mb = ESTIMATOR.estimate_decoder_mb(wildcards.system, input.graph, input.model)
    return estimate_memory_mb(decoder_mb)


def estimate_graph_memory_mb(wildcards, input):
    return estimate_memory_mb(3 * LEXICON_MB + 80 * get_file_mb(input.arpa))


def estimate_graph_minutes(wildcards, input):
    return estimate_minutes(10 + get_file_mb(input.arpa))
