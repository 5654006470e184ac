"""Build the phonetic decision tree that ties HMM states to pdfs.

A row of `contexts` is a left phone, a center phone, a right phone and an HMM state. The same row
of `stats` has that context's statistics, in the layout of `senone.gmm.estimation`. A question is
a mask over phone ids or HMM states.
"""

import heapq
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from senone.gmm.estimation import add_scaled
from senone.hmm.phones import FIRST_SPEECH_ID, MAX_STATES_PER_PHONE, WORD_POSITIONS, Phones
from senone.hmm.tree import CENTER, LEFT, RIGHT, STATE, DecisionTree
from senone.utils.jit import compile_inline, compile_kernel
from senone.utils.types import BoolArray, Float64Array, Int32Array, Int64Array

_MIN_SPLIT_GAIN = 300.0  # In log-likelihood.
_MIN_LEAF_FRAMES = 20
_VARIANCE_FLOOR = 0.01
_GAIN_TOLERANCE = 1e-3
_STATE_QUESTION_COUNT = MAX_STATES_PER_PHONE - 1  # They precede the questions about phones.


@dataclass
class _Node:
    """A leaf, with a `pdf`, or a split, with `children`."""

    # The rows of `contexts` that reach this node.
    context_indices: Int64Array = field(default_factory=lambda: np.zeros(0, np.int64))
    context_column: int = 0  # The column of `contexts` that the question tests.
    question_index: int = 0
    children: list["_Node"] = field(default_factory=list)  # For the answers yes and no.
    pdf: int = 0


def build_monophone_tree(phones: Phones) -> DecisionTree:
    """Give each HMM state of each root phone one pdf, for all contexts, positions and tones."""
    return build_biphone_tree(phones, np.zeros((0, len(phones)), bool))


def build_biphone_tree(phones: Phones, biphone_mask: BoolArray) -> DecisionTree:
    """Extend the monophone tree with separate pdfs for each biphone in `biphone_mask`.

    The mask is indexed by the root ids of the left and the center phone. Silence and noise
    remain context-independent.
    """
    pdf_ids = itertools.count()
    _, first_phone_ids = np.unique(phones.root_ids, return_index=True)
    roots = []
    for root_id, state_count in enumerate(phones.state_counts[first_phone_ids]):
        root = _split_by_state(state_count, pdf_ids)
        if root_id >= FIRST_SPEECH_ID:
            for left_root_id in np.flatnonzero(biphone_mask[:, root_id]).tolist():
                root = _Node(
                    context_column=LEFT,
                    question_index=_STATE_QUESTION_COUNT + left_root_id,
                    children=[_split_by_state(state_count, pdf_ids), root],
                )
        roots.append(root)
    left_root_count = len(biphone_mask) if biphone_mask.any() else 0
    single_root_questions = phones.root_ids == np.arange(left_root_count)[:, None]
    questions = np.vstack([_make_state_questions(phones), single_root_questions])
    return _flatten_tree(roots, phones, questions)


def _split_by_state(state_count: int, pdf_ids: Iterator[int]) -> _Node:
    """Return a subtree with one leaf, and one new pdf, for each HMM state."""
    root = _Node()
    node = root
    for state in range(state_count - 1):
        node.context_column = STATE
        node.question_index = state
        node.children = [_Node(pdf=next(pdf_ids)), _Node()]
        node = node.children[1]
    if state_count:
        node.pdf = next(pdf_ids)
    return root


def build_decision_tree(
    phones: Phones, contexts: Int32Array, stats: Float64Array, max_leaf_count: int
) -> DecisionTree:
    """Split greedily up to `max_leaf_count` leaves, then merge similar leaves of each root.

    Leaves are merged if that loses less likelihood than the smallest split gained.
    """
    phone_questions = _make_phone_questions(phones, contexts, stats)
    questions = np.vstack([_make_state_questions(phones), phone_questions])
    center_root_ids = phones.root_ids[contexts[:, CENTER]]
    roots = [
        _Node(np.flatnonzero(center_root_ids == root_id))
        for root_id in range(phones.root_ids.max() + 1)
    ]
    emitting_roots = roots[1:]  # The first is the utterance boundary, which has no HMM states.
    heap: list[tuple[float, int, _Node]] = []
    tie_breakers = itertools.count()

    def push_best_split(node: _Node) -> None:
        gain, node.context_column, node.question_index = _find_best_question(
            contexts, stats, node.context_indices, questions
        )
        if gain >= _MIN_SPLIT_GAIN:
            heapq.heappush(heap, (-gain, next(tie_breakers), node))

    for root in roots:
        push_best_split(root)
    min_gain = np.inf
    leaf_count = len(emitting_roots)
    while heap and leaf_count < max_leaf_count:
        negative_gain, _, node = heapq.heappop(heap)
        min_gain = min(min_gain, -negative_gain)
        indices = node.context_indices
        answers = questions[node.question_index, contexts[indices, node.context_column]]
        node.children = [_Node(indices[answers]), _Node(indices[~answers])]
        leaf_count += 1
        for child in node.children:
            push_best_split(child)

    pdf_count = 0
    for root in emitting_roots:
        leaves = _list_leaves(root)
        leaf_stats = np.array([stats[leaf.context_indices].sum(0) for leaf in leaves])
        cluster_ids = _cluster_bottom_up(leaf_stats, max_loss=min_gain)
        for leaf, cluster_id in zip(leaves, cluster_ids, strict=True):
            leaf.pdf = pdf_count + cluster_id
        pdf_count += max(cluster_ids) + 1
    return _flatten_tree(roots, phones, questions)


@compile_inline
def _compute_log_likelihood(stats: Float64Array) -> float:
    """Return the frames' log-likelihood under their own Gaussian, up to a constant per frame."""
    feature_dim = len(stats) // 2
    inverse_count = 1 / max(stats[0], 1e-10)
    log_determinant = 0.0
    variance_product = 1.0
    for column in range(1, feature_dim + 1):
        mean = stats[column] * inverse_count
        variance = stats[feature_dim + column] * inverse_count - mean**2
        variance_product *= max(variance, _VARIANCE_FLOOR)
        if column % 8 == 0 or column == feature_dim:  # One logarithm per 8 columns is faster.
            log_determinant += np.log(variance_product)
            variance_product = 1.0
    return float(-stats[0] / 2 * log_determinant)


@compile_kernel
def _compute_row_log_likelihoods(stats: Float64Array) -> Float64Array:
    return np.array([_compute_log_likelihood(row) for row in stats])


def _make_state_questions(phones: Phones) -> BoolArray:
    """Return the questions `state <= n`, as wide as the questions about phones."""
    return np.arange(len(phones)) <= np.arange(_STATE_QUESTION_COUNT)[:, None]


def _make_phone_questions(phones: Phones, contexts: Int32Array, stats: Float64Array) -> BoolArray:
    """Return questions about phone clusters, word positions, stress or tone, and non-speech.

    The clusters are the nodes of a top-down binary clustering of the root phones, by the
    statistics of their middle HMM states.
    """
    is_middle_state = contexts[:, STATE] == phones.state_counts[contexts[:, CENTER]] // 2
    root_stats = np.zeros((phones.root_ids.max() + 1, stats.shape[1]))
    root_ids = phones.root_ids[contexts[is_middle_state, CENTER]]
    np.add.at(root_stats, root_ids, stats[is_middle_state])
    clusters = [np.flatnonzero(root_stats[:, 0])]
    for cluster in clusters:  # A breadth-first traversal: the list grows.
        if len(cluster) > 1:
            in_first_half = _bisect_cluster(root_stats[cluster])
            clusters += [cluster[in_first_half], cluster[~in_first_half]]
    questions = [np.isin(phones.root_ids, cluster) for cluster in clusters]

    speech_index = np.arange(len(phones)) - FIRST_SPEECH_ID
    is_speech = speech_index >= 0
    for position in WORD_POSITIONS:
        questions.append(is_speech & (speech_index % len(WORD_POSITIONS) == position))
    for mark in np.unique(phones.stress_tone_marks):
        if mark:
            questions.append(phones.stress_tone_marks == mark)
    questions.append(~is_speech)
    return np.array(questions)


def _bisect_cluster(stats: Float64Array) -> BoolArray:
    """Return a mask that splits the rows of `stats` into two clusters of high likelihood.

    One hill climb starts from each row alone against the rest, and moves single rows while that
    gains likelihood. The best result is returned.
    """
    row_count = len(stats)
    total_stats = stats.sum(0)

    def score_splits(first_stats: Float64Array) -> Float64Array:
        first_scores = _compute_row_log_likelihoods(first_stats)
        return first_scores + _compute_row_log_likelihoods(total_stats - first_stats)

    masks = np.eye(row_count, dtype=np.bool_)  # [climb, row]
    scores = score_splits(stats)
    while True:
        # These arrays are indexed by the climb and by the row that would move.
        signs = np.where(masks, -1, 1)
        move_stats = (masks @ stats)[:, None] + signs[:, :, None] * stats
        move_sizes = masks.sum(1, keepdims=True) + signs
        move_scores = score_splits(move_stats.reshape(-1, stats.shape[1])).reshape(masks.shape)
        move_scores[(move_sizes == 0) | (move_sizes == row_count)] = -np.inf
        improved = np.flatnonzero(move_scores.max(1) > scores + _GAIN_TOLERANCE)
        if not len(improved):
            return np.asarray(masks[scores.argmax()])
        masks[improved, move_scores.argmax(1)[improved]] ^= True
        scores[improved] = move_scores.max(1)[improved]


@compile_kernel
def _find_best_question(
    contexts: Int32Array, stats: Float64Array, context_indices: Int64Array, questions: BoolArray
) -> tuple[float, int, int]:
    """Return the best split's log-likelihood gain, context column and question index."""
    best_gain = 0.0
    best_column = 0
    best_question = 0
    yes_stats = np.zeros(stats.shape[1])
    no_stats = np.zeros(stats.shape[1])
    for column in STATE, LEFT, RIGHT, CENTER:
        value_stats = np.zeros((questions.shape[1], stats.shape[1]))
        for index in context_indices:
            add_scaled(value_stats[contexts[index, column]], 1.0, stats[index])
        values = [value for value in range(len(value_stats)) if value_stats[value, 0]]
        if len(values) < 2:
            continue
        total_stats = np.zeros(stats.shape[1])
        for value in values:
            add_scaled(total_stats, 1.0, value_stats[value])
        if column == STATE:
            question_indices = range(_STATE_QUESTION_COUNT)
        else:
            question_indices = range(_STATE_QUESTION_COUNT, len(questions))
        for question in question_indices:
            yes_stats[:] = 0
            no_stats[:] = 0
            for value in values:
                answer_stats = yes_stats if questions[question, value] else no_stats
                add_scaled(answer_stats, 1.0, value_stats[value])
            if min(yes_stats[0], no_stats[0]) < _MIN_LEAF_FRAMES:
                continue
            split_score = _compute_log_likelihood(yes_stats) + _compute_log_likelihood(no_stats)
            gain = split_score - _compute_log_likelihood(total_stats)
            if gain > best_gain:
                best_gain = gain
                best_column = column
                best_question = question
    return best_gain, best_column, best_question


def _cluster_bottom_up(stats: Float64Array, max_loss: float) -> list[int]:
    """Merge the closest two rows while that loses less log-likelihood than `max_loss`.

    Return each row's cluster id. `stats` is overwritten.
    """
    rows = np.arange(len(stats))
    representatives = rows.copy()  # The row that holds the statistics of each row's cluster.

    def compute_merge_losses(row: int) -> Float64Array:
        losses = (
            _compute_row_log_likelihoods(stats[row, None])
            + _compute_row_log_likelihoods(stats)
            - _compute_row_log_likelihoods(stats[row] + stats)
        )
        return np.where((representatives == rows) & (rows != row), losses, np.inf)

    loss_matrix = np.array([compute_merge_losses(row) for row in range(len(stats))])
    # The tolerance keeps rounding errors from undoing the split whose gain is `max_loss`.
    while loss_matrix.min() < max_loss - _GAIN_TOLERANCE:
        kept_row, merged_row = divmod(int(loss_matrix.argmin()), len(loss_matrix))
        stats[kept_row] += stats[merged_row]
        representatives[representatives == merged_row] = kept_row
        loss_matrix[merged_row] = np.inf
        loss_matrix[:, merged_row] = np.inf
        kept_row_losses = compute_merge_losses(kept_row)
        loss_matrix[kept_row] = kept_row_losses
        loss_matrix[:, kept_row] = kept_row_losses
    _, cluster_ids = np.unique(representatives, return_inverse=True)
    return [int(cluster_id) for cluster_id in cluster_ids]


def _list_leaves(node: _Node) -> list[_Node]:
    if not node.children:
        return [node]
    return [leaf for child in node.children for leaf in _list_leaves(child)]


def _flatten_tree(roots: list[_Node], phones: Phones, questions: BoolArray) -> DecisionTree:
    """Convert the nodes to `DecisionTree`'s arrays, in which a leaf's id is -1 - pdf."""
    splits: list[tuple[int, int, int, int]] = []

    def add_subtree(node: _Node) -> int:
        if not node.children:
            return -1 - node.pdf
        yes_id, no_id = map(add_subtree, node.children)
        splits.append((node.context_column, node.question_index, yes_id, no_id))
        return len(splits) - 1

    root_node_ids = np.array([add_subtree(root) for root in roots], np.int32)
    split_table = np.array(splits, np.int32).reshape(-1, 4)
    return DecisionTree(root_node_ids[phones.root_ids], split_table, questions)
