"""The `senone` command. Each sub-command imports its dependencies only when it runs."""

import gc
import logging
import os
import signal
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from senone.utils.errors import InputError

_AUDIO_CORPUS_FORMATS = ["folder", "manifest", "kaldi", "librispeech", "sphinx", "tidigits"]
_INPUT_ERROR_STATUS = 2
_SIGNAL_STATUS_OFFSET = 128  # As in shells.


def build_parser() -> ArgumentParser:
    parser = ArgumentParser("senone", description="Start speech experiments, and use models.")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str) -> ArgumentParser:
        return subparsers.add_parser(name, help=summary, description=f"{summary.capitalize()}.")

    init = add_command("init", "create a directory in which snakemake runs the demo or your corpus")
    init.set_defaults(run_command=_run_init)
    init.add_argument("directory", type=Path, metavar="DIR")
    init.add_argument("--corpus", type=Path, metavar="PATH", help="a directory or a manifest")
    _add_layout_argument(init)

    status = add_command("status", "show each system's progress, and the cause of any failed job")
    status.set_defaults(run_command=_run_status)
    status.add_argument("experiment", type=Path, nargs="?", default=Path(), metavar="EXPERIMENT")

    transcribe = add_command("transcribe", "recognise speech")
    _add_inference_arguments(transcribe, ["text", "json", "ctm", "textgrid"])
    _add_audio_arguments(transcribe)
    _add_recognizer_arguments(transcribe)
    transcribe.add_argument("--lm", help="an ARPA language model that replaces the model's")

    align = add_command("align", "compute word and phone times by forced alignment")
    _add_inference_arguments(align, ["textgrid", "ctm", "json"])
    align.add_argument("audio", metavar="CORPUS", nargs=1, help="recordings with transcripts")
    align.add_argument(
        "output", type=Path, metavar="OUT", help="a directory, which may be the corpus's"
    )
    _add_recognizer_arguments(align)

    embed = add_command("embed", "compute speaker embeddings")
    _add_inference_arguments(embed, ["text", "json", "numpy"])
    _add_audio_arguments(embed)
    return parser


def _add_layout_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--layout",
        choices=_AUDIO_CORPUS_FORMATS,
        help="the corpus's format (default: detected from its files)",
    )


def _add_inference_arguments(parser: ArgumentParser, output_formats: list[str]) -> None:
    """Add what all inference commands take. The first of `output_formats` is the default."""
    parser.set_defaults(run_command=_run_inference)
    parser.add_argument("model", metavar="MODEL", help="a directory such as results/demo/tri/model")
    parser.add_argument(
        "-f", "--format", type=str.lower, choices=output_formats, default=output_formats[0]
    )
    parser.add_argument(
        "-j", "--jobs", type=_parse_positive_integer, help="threads (default: all cores)"
    )
    _add_layout_argument(parser)


def _add_audio_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("audio", metavar="AUDIO", nargs="+", help="files, directories or manifests")
    parser.add_argument("-o", "--output", type=Path, help="a file, or a directory for TextGrids")


def _add_recognizer_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--lexicon", help="replaces the model's lexicon; must use the same phones")
    parser.add_argument(
        "--one-speaker", action="store_true", help="pool all audio for CMVN and speaker adaptation"
    )


def _parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def main() -> int:
    """Run the command line, and return the exit status."""
    arguments = build_parser().parse_args()
    logging.basicConfig(format="%(message)s")
    gc.set_threshold(100_000)  # Imports allocate many objects, but no garbage.
    try:
        exit_status: int = arguments.run_command(arguments)
        return exit_status
    except BrokenPipeError:
        # Otherwise the interpreter's final flush of stdout raises the same error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _SIGNAL_STATUS_OFFSET + signal.SIGPIPE
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return _INPUT_ERROR_STATUS
    except KeyboardInterrupt:
        return _SIGNAL_STATUS_OFFSET + signal.SIGINT
    finally:
        gc.freeze()  # This skips the garbage collection at exit.


def _run_init(arguments: Namespace) -> int:
    from senone.cli.init import generate_config, initialize_experiment
    from senone.inference.corpus_format import detect_corpus_format

    config_text = None
    if arguments.corpus is not None:
        corpus_format = arguments.layout or detect_corpus_format(arguments.corpus)
        config_text = generate_config(arguments.corpus, corpus_format)
    initialize_experiment(arguments.directory, config_text)
    config_path = arguments.directory / "config.yaml"
    print(f"The settings are in {config_path}. Run `snakemake` in that directory.")
    return 0


def _run_status(arguments: Namespace) -> int:
    from senone.experiment.status import describe_status, find_experiments

    experiments = find_experiments(arguments.experiment)
    print("\n\n".join(describe_status(experiment) for experiment in experiments))
    return 0


def _run_inference(arguments: Namespace) -> int:
    from senone.cli.inference_commands import run_inference_command

    return run_inference_command(arguments)
