"""The commands `transcribe`, `align` and `embed`."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from senone.inference import api
from senone.inference.options import InferenceOptions
from senone.inference.results import Result
from senone.inference.writers import (
    FILE_SUFFIXES,
    OutputDirectory,
    encode_results,
    encode_textgrids,
)
from senone.utils.errors import InputError


def run_inference_command(arguments: Namespace) -> int:
    """Run the command. Return 1 if any utterance failed, and otherwise 0."""
    output_path: Path | None = arguments.output
    if output_path is None:
        if arguments.format in ("textgrid", "numpy"):
            raise InputError(f"--format {arguments.format} cannot go to stdout. Add --output.")
    elif arguments.format == "textgrid" or arguments.command == "align":
        output_path.mkdir(parents=True, exist_ok=True)  # An unwritable path fails early.

    results = _compute_results(arguments)
    failed_results = [result for result in results if result.error]
    for result in failed_results:
        print(f"Error: {result.id}: {result.error}", file=sys.stderr)
    if output_path is None:
        sys.stdout.buffer.write(encode_results(results, arguments.format))
        sys.stdout.flush()
    else:
        _write_results(results, output_path, arguments.format, arguments.command)
    if output_path is not None or failed_results:
        success_count = len(results) - len(failed_results)
        print(f"{success_count} of {len(results)} utterances succeeded.", file=sys.stderr)
    return 1 if failed_results else 0


def _compute_results(arguments: Namespace) -> list[Result]:
    options = InferenceOptions(
        layout=arguments.layout, jobs=arguments.jobs, progress=sys.stderr.isatty()
    )
    if arguments.command == "embed":
        return api.embed(arguments.model, arguments.audio, **options)
    options["one_speaker"] = arguments.one_speaker
    if arguments.command == "align":
        return api.align(arguments.model, arguments.audio, lexicon=arguments.lexicon, **options)
    return api.transcribe(
        arguments.model,
        arguments.audio,
        lexicon=arguments.lexicon,
        lm=arguments.lm,
        times=arguments.format != "text",
        **options,
    )


def _write_results(
    results: Sequence[Result], output_path: Path, output_format: str, command: str
) -> None:
    if output_format == "textgrid":
        directory = output_path
        files = encode_textgrids(results)
    else:
        if output_path.is_dir():
            output_path /= command + FILE_SUFFIXES[output_format]
        directory = output_path.parent
        files = iter([(Path(output_path.name), encode_results(results, output_format))])
    output_directory = OutputDirectory(directory)
    for relative_path, contents in files:
        requested_path = directory / relative_path
        actual_path = output_directory.write_file(relative_path, contents)
        if actual_path != requested_path:
            print(
                f"{requested_path} is not senone's output, or has been edited. "
                f"Wrote {actual_path} instead.",
                file=sys.stderr,
            )
