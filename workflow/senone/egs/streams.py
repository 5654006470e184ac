"""The streams of an example, such as features and labels, and their join by utterance id."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from senone.formats.frame_source import FrameSource, InMemorySource
from senone.utils.errors import InputError
from senone.utils.types import Array

StreamRole = Literal["input", "output", "expanded", "utterance"]


@dataclass(frozen=True)
class Stream:
    """Describes what one source contributes to each example.

    `role`: `input` has one row per frame, plus context. `output` has one row per output frame.
        `expanded` repeats an utterance's single row for every frame, and `utterance` has it once.
    `context`: the left and right frames in addition to the splitter's, or an odd total width.
    `dim`: the feature dimension. Without `context` it may be an odd multiple of that dimension,
        which then sets the context's width.
    `step`: the input frames per row. For an `output` it defaults to the splitter's subsampling.
    `transform`: applied to each utterance's matrix as it is read. It must keep the row count.
    """

    source: FrameSource | Mapping[str, Array]
    role: StreamRole = "input"
    context: int | tuple[int, int] | None = None
    dim: int | None = None
    step: int | None = None
    transform: Callable[[Array], Array] | None = None

    @property
    def frame_source(self) -> FrameSource:
        if not isinstance(self.source, FrameSource):
            raise TypeError("source is a mapping, not a FrameSource; call resolve_defaults() first")
        return self.source

    @property
    def context_frames(self) -> tuple[int, int]:
        """The left and the right context."""
        if isinstance(self.context, int):
            return self.context // 2, self.context // 2
        return self.context or (0, 0)

    def resolve_defaults(self, name: str, subsampling: int) -> "Stream":
        """Validate the stream, and return a copy with a `FrameSource`, a context and a step."""
        source = self.source
        if not isinstance(source, FrameSource):
            source = InMemorySource(source)
        if self.role not in get_args(StreamRole):
            raise InputError(
                f"{name}: role must be input, output, expanded or utterance, got {self.role!r}."
            )

        context = self.context
        feature_dim = source.column_count
        if self.dim is not None and self.dim != feature_dim:
            is_odd_multiple = self.dim % (2 * feature_dim) == feature_dim
            if context is not None or not is_odd_multiple:
                raise InputError(
                    f"{name}: dim is {self.dim}, but the source has {feature_dim} columns. Set "
                    f"dim to {feature_dim}, or to an odd multiple of it and omit context."
                )
            context = self.dim // feature_dim

        default_step = subsampling if self.role == "output" else 1
        stream = replace(self, source=source, context=context, step=self.step or default_step)
        has_even_width = isinstance(context, int) and context % 2 == 0
        if has_even_width or min(stream.context_frames) < 0:
            raise InputError(
                f"{name}: context must be an odd width, or a pair of non-negative frame counts, "
                f"got {context}."
            )
        if any(stream.context_frames) and self.role in ("output", "utterance"):
            raise InputError(
                f"{name}: a stream with the role {self.role} takes no context, got {context}."
            )
        return stream


def describe_length_mismatch(
    row_count: int, frame_count: int, step: int, tolerance: int
) -> str | None:
    """Return why `row_count` rows, `step` frames apart, do not match `frame_count`, or else None.

    The text continues a sentence whose subject is the source of the rows.
    """
    expected_count = -(-frame_count // step)
    if row_count and abs(row_count - expected_count) <= tolerance:
        return None
    return (
        f"has {row_count} rows, but {expected_count} ± {tolerance} are expected for "
        f"{frame_count} frames. Compute both from the same audio and frame shift."
    )


def join_streams(
    streams: Mapping[str, Stream], keys: Iterable[str], tolerance: int
) -> tuple[list[str], dict[str, str]]:
    """Return the `keys` whose lengths match in all streams, and the reason for each other key."""
    (primary_name, primary_stream), *other_streams = streams.items()
    if primary_stream.role != "input":
        raise InputError(
            f"{primary_name}: the first stream defines the utterance lengths, so its role must be "
            f"input, got {primary_stream.role}."
        )
    primary_source = primary_stream.frame_source

    def find_skip_reason(key: str) -> str | None:
        frame_count = primary_source.rows(key) if key in primary_source else 0
        if frame_count == 0:
            return "has no frames."
        for name, stream in other_streams:
            if key not in stream.frame_source:
                return f"is missing from {name}."
            row_count = stream.frame_source.rows(key)
            if stream.role in ("input", "output"):
                step = stream.step or 1
                if mismatch := describe_length_mismatch(row_count, frame_count, step, tolerance):
                    return f"{name} {mismatch}"
            elif row_count != 1:
                raise InputError(
                    f"{name}: {key!r} has {row_count} rows, but a stream with the role "
                    f"{stream.role} must have one row per utterance."
                )
        return None

    joined_keys = []
    skip_reasons = {}
    for key in keys:
        if reason := find_skip_reason(key):
            skip_reasons[key] = reason
        else:
            joined_keys.append(key)
    return joined_keys, skip_reasons


def read_stream(stream: Stream, keys: Sequence[str], float_dtype: type) -> Array:
    """Concatenate the matrices of `keys`. Floats become `float_dtype`, and integers int64."""
    end_rows = np.cumsum([stream.frame_source.rows(key) for key in keys]).tolist()
    end_row_by_key = dict(zip(keys, end_rows, strict=True))
    concatenated = None
    for key, matrix in stream.frame_source.items(keys):
        if stream.transform:
            matrix = stream.transform(matrix)
        if concatenated is None:  # The column count is known only after the transform.
            dtype = float_dtype if matrix.dtype.kind == "f" else np.int64
            concatenated = np.empty((end_rows[-1], matrix.shape[1]), dtype)
        end_row = end_row_by_key[key]
        concatenated[end_row - len(matrix) : end_row] = matrix
    return np.empty(0) if concatenated is None else concatenated
