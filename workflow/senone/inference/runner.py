"""Run inference on audio in a thread pool, with bounded memory."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits
from tqdm import tqdm

from senone.corpus import Utterance
from senone.features.pipeline import FeaturePipeline, GroupLoader
from senone.inference.audio_input import AudioInput, open_audio_input
from senone.inference.options import Audio
from senone.inference.results import Result
from senone.utils.errors import InputError
from senone.utils.types import Float32Array

# Takes one speaker group's features, and the number of threads that it may use.
GroupProcessor = Callable[[dict[str, Float32Array], int], list[Result]]
UtteranceProcessor = Callable[[Utterance], Result]

_PENDING_TASKS_PER_THREAD = 4
_PROGRESS_DELAY_SECONDS = 1

_Input = TypeVar("_Input")
_Output = TypeVar("_Output")


class InferenceRunner:
    """One call's audio and threads. `InferenceOptions` describes the keyword arguments."""

    def __init__(
        self,
        audio: Audio,
        sample_rate: float | None,
        *,
        layout: str | None = None,
        one_speaker: bool = False,
        jobs: int | None = None,
        progress: bool = False,
    ) -> None:
        if jobs is not None and jobs < 0:
            raise InputError(f"jobs: expected a positive number of threads, got {jobs}.")
        self.input: AudioInput = open_audio_input(audio, sample_rate, layout, one_speaker)
        self._thread_count = jobs or _count_available_cores()
        self._shows_progress = progress

    def process_speaker_groups(
        self, pipeline: FeaturePipeline, process_group: GroupProcessor
    ) -> list[Result]:
        """Call `process_group` on each speaker group, and return a result for every utterance."""
        utterances = self.input.prepare_utterances()
        group_count = len({utterance.group for utterance in utterances})
        # Where there are fewer groups than threads, each group gets several.
        threads_per_group = -(-self._thread_count // max(group_count, 1))

        def load_and_process(load_group: GroupLoader) -> list[Result]:
            return process_group(load_group(), threads_per_group)

        results = []
        with (
            self._open_thread_pool() as pool,
            self._create_progress_bar("Extracting features", len(utterances)) as extraction_bar,
            self._create_progress_bar("Processing", len(utterances)) as processing_bar,
        ):

            def map_with_progress(
                function: Callable[[_Input], _Output], items: Iterable[_Input]
            ) -> Iterator[_Output]:
                for output in self._map_ordered(pool, function, items):
                    extraction_bar.update()
                    yield output

            group_loaders = pipeline.iter_group_loaders(
                utterances, self.input.read_waveform, self.input.errors, map_with_progress
            )
            for group_results in self._map_ordered(pool, load_and_process, group_loaders):
                results.extend(group_results)
                processing_bar.update(len(group_results))
        return self.input.collect_results(results)

    def process_utterances(self, process_utterance: UtteranceProcessor) -> list[Result]:
        """Call `process_utterance` on each utterance. An `InputError` fails only that one."""
        utterances = self.input.prepare_utterances()

        def process_or_report(utterance: Utterance) -> Result:
            try:
                return process_utterance(utterance)
            except InputError as error:
                result = self.input.create_result(utterance.id)
                result.error = str(error)
                return result

        results = []
        with (
            self._open_thread_pool() as pool,
            self._create_progress_bar("Processing", len(utterances)) as progress_bar,
        ):
            for result in self._map_ordered(pool, process_or_report, utterances):
                results.append(result)
                progress_bar.update()
        return self.input.collect_results(results)

    @contextmanager
    def _open_thread_pool(self) -> Iterator[ThreadPoolExecutor]:
        """Yield the pool, and limit BLAS and torch to one thread, since it occupies the cores."""
        with ExitStack() as stack:
            torch = sys.modules.get("torch")
            if torch is not None:
                stack.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(1)
            stack.enter_context(threadpool_limits(1))
            pool = ThreadPoolExecutor(self._thread_count)
            stack.callback(pool.shutdown, cancel_futures=True)
            yield pool

    def _map_ordered(
        self,
        pool: ThreadPoolExecutor,
        function: Callable[[_Input], _Output],
        items: Iterable[_Input],
    ) -> Iterator[_Output]:
        """Yield the outputs in order. Unlike `pool.map`, consume `items` only a few tasks ahead."""
        pending: deque[Future[_Output]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= _PENDING_TASKS_PER_THREAD * self._thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def _create_progress_bar(self, description: str, total: int) -> Any:
        return tqdm(
            desc=description,
            total=total,
            leave=False,
            unit="",
            delay=_PROGRESS_DELAY_SECONDS,
            disable=not self._shows_progress,
        )


def _count_available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
