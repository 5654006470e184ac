"""The corpus audit, which collects each utterance's problems and decides which are rejected."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from senone.corpus.listing import CorpusListing
from senone.corpus.measurement import read_utterance_errors
from senone.corpus.splits import PREDEFINED_SET_ORIGIN
from senone.corpus.statistics import SetStatistics, SetSummary
from senone.corpus.utterance import SETS, Utterance
from senone.formats import PathLike, write_tsv
from senone.formats.tsv import read_tsv_cells
from senone.text.lexicon import Lexicon
from senone.utils.errors import InputError

# The stored column names, in the order of `SignalCheck`'s fields.
SIGNAL_CHECK_COLUMNS = ("id", "rate", "digest", "kind", "message")

_MIN_PHONE_SECONDS = 0.03  # No model's HMM can traverse a phone in less time.
_MIN_REJECTION_LIMIT = 3  # Utterances per set, whatever `corpus.max_rejected` is.
_MAX_REPORTED_PER_KIND = 5
_WARNING_KINDS = ("clipped", "shared speaker")


class SignalCheck(NamedTuple):
    """A feature job's findings on an utterance's samples. Fields are empty where it has none."""

    id: str
    sample_rate: str = ""
    digest: str = ""  # Equal for utterances with the same samples.
    kind: str = ""  # The kind of problem.
    message: str = ""


class Problem(NamedTuple):
    utterance_id: str
    set_name: str
    kind: str
    is_rejected: bool  # False for a warning.
    source_location: str
    message: str

    @property
    def action(self) -> str:
        return "rejected" if self.is_rejected else "kept"


class _Finding(NamedTuple):
    kind: str
    message: str
    is_rejected: bool


class CorpusAudit:
    """The problems in the listing, the audio headers and the samples, and optionally the text.

    `header_errors_path` is from `write_utterance_errors`, and `signal_check_paths` are the feature
    jobs' tables. The text is checked only by `iter_accepted_utterances`.
    """

    def __init__(
        self,
        listing: CorpusListing,
        header_errors_path: PathLike,
        signal_check_paths: Sequence[PathLike],
    ) -> None:
        self._listing = listing
        self._set_origins = listing.read_set_origins()
        self._findings: dict[str, list[_Finding]] = {}  # By utterance id.
        self._held_out_sets: dict[str, str] = {}  # By id, for the utterances not in train.
        self._set_sizes = Counter[str]()
        self._statistics = {set_name: SetStatistics() for set_name in SETS}
        for utterance_id, error in read_utterance_errors(header_errors_path).items():
            self._add_finding(utterance_id, error.kind, error.message)
        self._check_listing()
        self._check_signals(signal_check_paths)

    def _add_finding(self, utterance_id: str, kind: str, message: str, reject: bool = True) -> None:
        finding = _Finding(kind, message, reject and kind not in _WARNING_KINDS)
        self._findings.setdefault(utterance_id, []).append(finding)

    def _check_listing(self) -> None:
        """Record the readers' errors, and each speaker who is in both train and test."""
        first_ids_by_speaker: dict[str, dict[str, str]] = {set_name: {} for set_name in SETS}
        for row in self._listing.iter_source_locations():
            self._set_sizes[row.set] += 1
            first_ids_by_speaker[row.set].setdefault(row.speaker, row.id)
            if row.set != "train":
                self._held_out_sets[row.id] = row.set
            if row.error:
                self._add_finding(row.id, row.error_kind, row.error)
        for speaker, utterance_id in first_ids_by_speaker["test"].items():
            if speaker in first_ids_by_speaker["train"]:
                message = (
                    f"The speaker {speaker!r} is also in train, so the test scores are not "
                    "speaker-independent."
                )
                self._add_finding(utterance_id, "shared speaker", message)

    def _check_signals(self, paths: Sequence[PathLike]) -> None:
        """Record the feature jobs' findings, and each training copy of a test utterance."""
        test_ids_by_digest = {
            check.digest: check.id
            for check in _read_signal_checks(paths)
            if check.digest and self._held_out_sets.get(check.id) == "test"
        }
        for check in _read_signal_checks(paths):
            set_name = self._held_out_sets.get(check.id, "train")
            if check.sample_rate:
                self._statistics[set_name].add_sample_rate(check.sample_rate)
            if check.kind:
                self._add_finding(check.id, check.kind, check.message)
            if set_name == "train" and check.digest in test_ids_by_digest:
                test_id = test_ids_by_digest[check.digest]
                self._add_finding(
                    check.id,
                    "shared audio",
                    f"The test utterance {test_id!r} has the same samples.",
                    reject=self._set_origins["test"] == PREDEFINED_SET_ORIGIN,
                )

    def is_rejected(self, utterance_id: str) -> bool:
        findings = self._findings.get(utterance_id)
        return findings is not None and any(finding.is_rejected for finding in findings)

    def iter_accepted_utterances(
        self,
        utterances: Iterable[Utterance],
        lexicon: Lexicon | None,
        unlabelled_reasons: Mapping[str, str] | None,
        has_speaker_system: bool,
    ) -> Iterator[Utterance]:
        """Check the text of `utterances`, and yield those that at least one system can use.

        `unlabelled_reasons` says, by id, why an utterance has no frame labels, and is None if the
        corpus has none. Neither a labelled utterance nor a speaker system needs a transcript.
        """
        for utterance in utterances:
            if self.is_rejected(utterance.id):
                continue
            words = utterance.text.split()
            if lexicon:
                words = lexicon.normalize_words(words)
                self._check_phone_rate(utterance, sum(map(lexicon.get_min_phone_count, words)))
            if not utterance.text and not has_speaker_system:
                self._check_supervision(utterance, unlabelled_reasons)
            if not self.is_rejected(utterance.id):
                self._statistics[utterance.set].add_utterance(utterance, words, lexicon)
                yield utterance

    def _check_phone_rate(self, utterance: Utterance, phone_count: int) -> None:
        if phone_count * _MIN_PHONE_SECONDS > utterance.duration:
            message = (
                f"The transcript's {phone_count} phones need at least "
                f"{phone_count * _MIN_PHONE_SECONDS:.3g} s, but the audio has "
                f"{utterance.duration:.3g} s. Correct the text or the segment times."
            )
            # Dev and test keep the utterance, because its removal would improve the score.
            self._add_finding(
                utterance.id, "text too long", message, reject=utterance.set == "train"
            )

    def _check_supervision(
        self, utterance: Utterance, unlabelled_reasons: Mapping[str, str] | None
    ) -> None:
        """Check an utterance that has no transcript."""
        if unlabelled_reasons is None:
            if utterance.set == "train":
                self._add_finding(utterance.id, "no transcript", "The transcript is empty.")
        elif utterance.id in unlabelled_reasons:
            self._add_finding(utterance.id, "no labels", unlabelled_reasons[utterance.id])

    def list_problems(self) -> list[Problem]:
        """Return the problems found so far, sorted by utterance id."""
        if not self._findings:
            return []
        return [
            Problem(row.id, row.set, kind, is_rejected, row.source_location, message)
            for row in self._listing.iter_source_locations()
            for kind, message, is_rejected in self._findings.get(row.id, ())
        ]

    def summarize_sets(self, problems: Sequence[Problem]) -> dict[str, SetSummary]:
        """Return each set's statistics, once `iter_accepted_utterances` is exhausted."""
        rejected_ids: dict[str, set[str]] = defaultdict(set)
        for problem in problems:
            if problem.is_rejected:
                rejected_ids[problem.set_name].add(problem.utterance_id)
        return {
            set_name: self._statistics[set_name].build_summary(
                self._set_origins[set_name], len(rejected_ids[set_name])
            )
            for set_name in SETS
            if set_name in self._set_origins
        }

    def check_rejection_rate(self, problems: Sequence[Problem], max_fraction: float) -> None:
        """Raise `InputError` if too many utterances of a set are rejected.

        That is all of them, or more than both `max_fraction` of the set and three utterances.
        """
        for set_name, set_size in self._set_sizes.items():
            # A corpus may be partly labelled, and its training set partly transcribed.
            exempt_kinds = {"no labels", "no transcript"} if set_name == "train" else {"no labels"}
            rejected_ids = {
                problem.utterance_id
                for problem in problems
                if problem.set_name == set_name
                and problem.is_rejected
                and problem.kind not in exempt_kinds
            }
            rejection_limit = max(_MIN_REJECTION_LIMIT, max_fraction * set_size)
            if len(rejected_ids) == set_size or len(rejected_ids) > rejection_limit:
                raise InputError(
                    f"{len(rejected_ids)} of the {set_size} {set_name} utterances are unusable. "
                    f"Correct them, or raise corpus.max_rejected from {max_fraction:g}.\n"
                    f"{format_problems(problems)}"
                )


def _read_signal_checks(paths: Sequence[PathLike]) -> Iterator[SignalCheck]:
    return map(SignalCheck._make, read_tsv_cells(*paths))


def get_rejection_reasons(problems: Iterable[Problem]) -> dict[str, str]:
    """Return the last message of each rejected utterance, by id."""
    return {problem.utterance_id: problem.message for problem in problems if problem.is_rejected}


def write_problems(path: PathLike, problems: Iterable[Problem]) -> None:
    rows = (
        (
            problem.utterance_id,
            problem.set_name,
            problem.kind,
            problem.action,
            problem.source_location,
            problem.message,
        )
        for problem in problems
    )
    write_tsv(path, ["id", "set", "kind", "action", "where", "message"], rows)


def format_problems(problems: Iterable[Problem]) -> str:
    """Return the count and the first few problems of each kind, as text for the terminal."""
    groups = defaultdict(list)
    for problem in problems:
        groups[problem.kind, problem.action].append(problem)
    lines = []
    for (kind, action), group in sorted(groups.items()):
        lines.append(f"{kind}: {len(group)} {action}")
        for problem in group[:_MAX_REPORTED_PER_KIND]:
            lines.append(f"  {problem.source_location}: {problem.utterance_id}: {problem.message}")
        if len(group) > _MAX_REPORTED_PER_KIND:
            lines.append(f"  and {len(group) - _MAX_REPORTED_PER_KIND} more")
    return "\n".join(lines)
