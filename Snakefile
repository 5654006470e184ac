"""From a speech corpus to scored recognizers. config/README.md describes the settings."""

# The demo must not merge into the user's config, nor into that of a workflow that imports this one.
if not (workflow.overwrite_configfiles or "corpus" in config):

    configfile: Path(workflow.current_basedir.get_path_or_uri(secret_free=True), "config/config.yaml")


include: "workflow/rules/run.smk"
include: "workflow/rules/common.smk"
include: "workflow/rules/resources.smk"
include: "workflow/rules/corpus.smk"
include: "workflow/rules/features.smk"
include: "workflow/rules/gmm.smk"
include: "workflow/rules/align.smk"
include: "workflow/rules/sequence.smk"
include: "workflow/rules/speaker.smk"
include: "workflow/rules/nnet.smk"
include: "workflow/rules/decode.smk"
include: "workflow/rules/export.smk"
include: "workflow/rules/report.smk"


rule all:
    default_target: True
    input:
        rules.scores.output,
        rules.audit.output,
        PLAN.list_system_targets(),
        rules.report.output,
    localrule: True


rule alignments:
    """Word and phone times, from every system that can align."""
    input:
        expand(PATHS.transcript_ranking, system=PLAN.recognizers),
    localrule: True
