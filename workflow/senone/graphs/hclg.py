"""Build a decoding graph from an HMM (H), phone context (C), lexicon (L) and grammar (G)."""

import itertools
import logging
import math
from collections import Counter

import kaldifst
import numpy as np

from senone.graphs.graph import Graph
from senone.graphs.hmm_expansion import expand_hmms
from senone.graphs.openfst import (
    Arc,
    Fst,
    build_fst,
    build_fst_from_arrays,
    compose_and_optimize,
    convert_fst_to_arrays,
)
from senone.graphs.phone_graph import BOUNDARY_WORD, PhoneGraphCompiler
from senone.hmm.model import Hmm
from senone.hmm.phones import FIRST_SPEECH_ID, SILENCE_ID
from senone.lm.ngram import (
    SENTENCE_END,
    SENTENCE_START,
    NgramModel,
    drop_first_word,
    find_rows,
    find_unique_rows,
    get_histories,
)
from senone.text.lexicon import Lexicon
from senone.utils.errors import InputError
from senone.utils.types import Float64Array, Int32Array, Int64Array

log = logging.getLogger(__name__)

_CONTEXT_WIDTH = 3
_CENTRAL_POSITION = 1
# The states of L between words. Each pronunciation's states follow them.
_START_STATE, _NONSILENCE_STATE, _SILENCE_STATE, _FIRST_WORD_STATE = range(4)


def build_decoding_graph(
    hmm: Hmm, lexicon: Lexicon, language_model: NgramModel
) -> tuple[Graph, list[str]]:
    """Return the HCLG graph and its word table, in which word 0 is the empty string."""
    words, word_labels = _build_word_table(lexicon, language_model)
    compiler = PhoneGraphCompiler(lexicon, hmm.phones, hmm.pronunciation_probabilities)
    lexicon_fst, disambiguation_ids = _build_lexicon_fst(compiler, words, len(hmm.phones))
    fst = compose_and_optimize(
        lexicon_fst, _build_grammar_fst(language_model, word_labels, backoff_label=len(words))
    )
    if not fst.num_states:
        raise InputError(
            f"The language model accepts no sentence: no path reaches {SENTENCE_END}. Check `lm`."
        )
    fst, context_windows = kaldifst.compose_context(
        disambiguation_ids, _CONTEXT_WIDTH, _CENTRAL_POSITION, fst
    )
    start_state = fst.start
    states, arcs = convert_fst_to_arrays(fst)
    del fst  # Free its memory before the expansion.
    return expand_hmms(hmm, context_windows, states, arcs, start_state), words


def _build_word_table(lexicon: Lexicon, language_model: NgramModel) -> tuple[list[str], Int32Array]:
    """Return the graph's words, as the lexicon spells them, and each LM word's id among them.

    An LM word that is not in the lexicon gets id 0.
    """
    lexicon_spellings = {}
    oov_words = []
    for word in language_model.words[1:]:
        if word in (SENTENCE_START, SENTENCE_END):
            continue
        if spelling := lexicon.find_word(word):
            lexicon_spellings[word] = spelling
        else:
            oov_words.append(word)
    if not lexicon_spellings:
        raise InputError(
            "The language model and the lexicon share no word. Check `lm` and `lexicon`."
        )
    if oov_words:
        log.warning(
            "Words without a pronunciation, which cannot be recognised: %s", " ".join(oov_words)
        )
    words = ["", *sorted(set(lexicon_spellings.values()))]
    word_ids = {word: word_id for word_id, word in enumerate(words)}
    word_labels = [word_ids[lexicon_spellings.get(word, "")] for word in language_model.words]
    return words, np.array(word_labels, np.int32)


def _build_grammar_fst(
    language_model: NgramModel, word_labels: Int32Array, backoff_label: int
) -> Fst:
    """Build G, with a state for each history that an n-gram extends.

    N-grams that contain a word with label 0 are dropped. Back-off arcs have the input label
    `backoff_label`, which is Kaldi's #0.
    """
    start_word = language_model.words.index(SENTENCE_START)
    end_word = language_model.words.index(SENTENCE_END)
    ngrams = language_model.ngrams
    is_valid_word = (word_labels[ngrams] > 0) | (ngrams == 0)
    is_valid_word |= (ngrams == start_word) & (drop_first_word(ngrams) == 0)
    is_valid_word[:, -1] |= ngrams[:, -1] == end_word
    is_usable = is_valid_word.all(axis=1)
    ngrams = ngrams[is_usable]
    ngram_costs = -math.log(10) * language_model.log_probabilities[is_usable]
    backoff_costs = -math.log(10) * language_model.log_backoffs[is_usable]
    histories, ngram_states, unigram_state = _assign_history_states(ngrams, start_word)

    def get_backoff_costs(rows: Int32Array) -> Float64Array:
        # A history that is no n-gram has index -1, which selects the appended cost of 0.
        return np.append(backoff_costs, 0)[find_rows(ngrams, rows)]

    def find_history_states(rows: Int32Array) -> tuple[Int64Array, Float64Array]:
        """Return the state of each row's longest suffix that has one, and the back-off cost."""
        states = find_rows(histories, rows)
        costs = np.zeros(len(rows))
        is_missing = states < 0
        if is_missing.any():
            suffix_states, suffix_costs = find_history_states(drop_first_word(rows[is_missing]))
            states[is_missing] = suffix_states
            costs[is_missing] = suffix_costs + get_backoff_costs(rows[is_missing])
        return states, costs

    ends_sentence = ngrams[:, -1] == end_word
    final_costs = np.full(len(histories), np.inf)
    final_costs[ngram_states[ends_sentence]] = ngram_costs[ends_sentence]
    if not ends_sentence.any():
        final_costs[unigram_state] = 0

    # The back-off arcs come first, one for each non-empty history, and then the word arcs.
    backoff_states = np.flatnonzero(histories[:, -1])
    ngram_labels = word_labels[ngrams[:, -1]]
    has_arc = ngram_labels > 0
    next_histories = np.pad(ngrams[has_arc, 1:], [(0, 0), (1, 0)])
    targets, target_backoff_costs = find_history_states(
        np.vstack([drop_first_word(histories[backoff_states]), next_histories])
    )
    label_padding = (len(backoff_states), 0)
    arc_costs = np.concatenate([get_backoff_costs(histories[backoff_states]), ngram_costs[has_arc]])
    arc_costs += target_backoff_costs
    return build_fst_from_arrays(
        sources=np.concatenate([backoff_states, ngram_states[has_arc]]),
        targets=targets,
        input_labels=np.pad(ngram_labels[has_arc], label_padding, constant_values=backoff_label),
        output_labels=np.pad(ngram_labels[has_arc], label_padding),
        costs=arc_costs,
        final_costs=final_costs,
        sort_by="ilabel",
    )


def _assign_history_states(
    ngrams: Int32Array, start_word: int
) -> tuple[Int32Array, Int64Array, int]:
    """Return each G state's history, each n-gram's source state, and the empty history's state."""
    start_history = np.zeros(ngrams.shape[1], np.int32)
    start_history[-1] = start_word
    empty_history = np.zeros_like(start_history)
    histories, inverse = find_unique_rows(
        np.vstack([start_history, empty_history, get_histories(ngrams)])
    )
    # The empty history sorts first, but the start state must be 0, so the two are swapped.
    start_index, empty_index = inverse[:2]
    permutation = np.arange(len(histories))
    permutation[[0, start_index]] = start_index, 0
    return histories[permutation], permutation[inverse[2:]], int(permutation[empty_index])


def _build_lexicon_fst(
    compiler: PhoneGraphCompiler, words: list[str], first_disambiguation_id: int
) -> tuple[Fst, list[int]]:
    """Return L with word-dependent silence probabilities, and its disambiguation symbols.

    The symbols make LG determinizable. Their ids start at `first_disambiguation_id`.
    """
    backoff_symbol = first_disambiguation_id
    nonsilence_symbol = first_disambiguation_id + 1
    backoff_label = len(words)
    (boundary,) = compiler.get_variants(BOUNDARY_WORD)
    arcs: list[Arc] = [
        (_START_STATE, _NONSILENCE_STATE, nonsilence_symbol, 0, boundary.exit_cost),
        (_START_STATE, _SILENCE_STATE, SILENCE_ID, 0, boundary.silence_exit_cost),
        (_NONSILENCE_STATE, _NONSILENCE_STATE, backoff_symbol, backoff_label, 0.0),
        (_SILENCE_STATE, _SILENCE_STATE, backoff_symbol, backoff_label, 0.0),
    ]
    variants = [
        (word_id, variant)
        for word_id, word in enumerate(words[1:], 1)
        for variant in compiler.get_variants(word)
    ]
    homophone_counts = Counter(tuple(variant.phones) for _, variant in variants)
    used_symbol_counts: Counter[tuple[int, ...]] = Counter()
    new_states = itertools.count(_FIRST_WORD_STATE)
    for word_id, variant in variants:
        phones = tuple(variant.phones)
        input_labels = list(phones)
        # Position-dependent speech phones mark the word's end, so prefixes need no symbol.
        has_nonspeech_edge = min(phones[0], phones[-1]) < FIRST_SPEECH_ID
        if homophone_counts[phones] > 1 or has_nonspeech_edge:
            used_symbol_counts[phones] += 1
            input_labels.append(nonsilence_symbol + used_symbol_counts[phones])
        state = next(new_states)
        arcs.append((_NONSILENCE_STATE, state, phones[0], word_id, variant.entry_cost))
        arcs.append((_SILENCE_STATE, state, phones[0], word_id, variant.silence_entry_cost))
        for input_label in input_labels[1:]:
            next_state = next(new_states)
            arcs.append((state, next_state, input_label, 0, 0.0))
            state = next_state
        arcs.append((state, _NONSILENCE_STATE, nonsilence_symbol, 0, variant.exit_cost))
        arcs.append((state, _SILENCE_STATE, SILENCE_ID, 0, variant.silence_exit_cost))

    final_costs = {
        _NONSILENCE_STATE: boundary.entry_cost,
        _SILENCE_STATE: boundary.silence_entry_cost,
    }
    last_symbol = nonsilence_symbol + max(used_symbol_counts.values(), default=0)
    disambiguation_ids = list(range(first_disambiguation_id, last_symbol + 1))
    return build_fst(arcs, final_costs, sort_by="olabel"), disambiguation_ids
