"""Forward-backward and the sequence losses, compared with path enumeration, CTC and each other."""

import itertools
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from senone.config.egs import ContextConfig
from senone.config.training import SequenceTrainingConfig
from senone.decoding import forward_backward as cpu_kernels
from senone.egs.supervision import ChainSupervision, PhoneGraphSource
from senone.features import FeatureReader
from senone.formats.frame_source import InMemorySource
from senone.graphs import Graph
from senone.graphs.numerator import encode_numerator_table, extract_numerator_chunk
from senone.graphs.phone_graph import PhoneGraph
from senone.graphs.phone_lm import build_phone_lm_graph, count_phone_ngrams
from senone.graphs.transcript_graph import TranscriptGraphCompiler
from senone.hmm.phones import BOUNDARY_ID, MAX_STATES_PER_PHONE, SILENCE_ID
from senone.nnet.losses.forward_backward import ForwardBackward, create_forward_backward
from senone.nnet.losses.sequence import compute_sequence_loss
from senone.text.lexicon import Lexicon

LEXICON = Lexicon(
    {"ab": {("a", "b"): 1.0, ("b",): 0.5}, "a": {("a",): 1.0}, "c": {("c", "a"): 1.0}}
)
TRANSCRIPTS = {"one": ["ab", "a"], "two": ["a", "a"], "three": ["c", "ab"], "four": ["c"]}
SUBSAMPLING = 3
LEAKY_HMM_COEFFICIENT = 0.1
CONTEXT_CONFIG = ContextConfig(
    loss="mmi",
    topology="chain",
    silence="optional",
    min_biphone_count=1,
    phone_lm_order=4,
    phone_lm_histories=3,
    subsampling=SUBSAMPLING,
)
UNREGULARIZED_CONFIG = SequenceTrainingConfig(
    loss="mmi", cross_entropy_weight=0, output_penalty=0, prior_scale=0
)


def build_supervision(output_count=7, transcripts=TRANSCRIPTS, **overrides):
    """Return a flat start's supervision, and each utterance's numerator table.

    Each utterance has `output_count` output frames. `overrides` are fields of `ContextConfig`.
    """
    config = replace(CONTEXT_CONFIG, **overrides)
    features = FeatureReader.__new__(FeatureReader)  # A flat start reads only the frame counts.
    features.store = InMemorySource(
        {utterance_id: np.zeros(SUBSAMPLING * output_count) for utterance_id in transcripts}
    )
    source = PhoneGraphSource(LEXICON, transcripts, None, config.silence)
    supervision = ChainSupervision.from_training_set(source, features, None, config)
    return supervision, dict(supervision.iter_numerator_graphs(source, features.store))


def extract_whole_numerator(table, output_count):
    return extract_numerator_chunk(table, float(SUBSAMPLING), 0, output_count, 0, output_count)


def make_linear_phone_graph(phones):
    """Return the graph of one phone sequence, between two utterance boundaries."""
    arcs = [(node, node + 1, 0) for node in range(len(phones) + 1)]
    return PhoneGraph.from_arcs([BOUNDARY_ID, *phones, BOUNDARY_ID], arcs)


def make_random_scores(*shape, scale=2):
    return scale * torch.randn(shape, dtype=torch.float64, generator=torch.manual_seed(0))


def get_arc_range(graph, state):
    return range(graph.first_arc[state], graph.first_arc[state + 1])


def extend_paths(graph, paths, arc_count):
    """Return every extension by `arc_count` arcs of the (states, cost) pairs in `paths`."""
    for _ in range(arc_count):
        paths = [
            ((*states, int(graph.target[arc])), cost + graph.cost[arc])
            for states, cost in paths
            for arc in get_arc_range(graph, states[-1])
        ]
    return paths


def enumerate_paths(graph, frame_count):
    """Return the emitting states and the cost of each path from the start state to any state."""
    start_state = len(graph.pdf)
    paths = extend_paths(graph, [((start_state,), 0.0)], frame_count)
    return [(states[1:], cost) for states, cost in paths]


def sum_over_paths(state_pdfs, paths, scores):
    """Return the total log-likelihood of (states, cost) `paths`, and its gradient."""
    scores = scores.clone().requires_grad_()
    path_scores = [
        scores[range(len(states)), state_pdfs[list(states)]].sum() - cost for states, cost in paths
    ]
    log_likelihood = torch.stack(path_scores).logsumexp(0)
    (posteriors,) = torch.autograd.grad(log_likelihood, scores)
    return log_likelihood.item(), posteriors


def run_dense_forward_backward(denominator, scores, leaky_hmm_coefficient):
    """Return a leaky HMM's total log-likelihood and its gradient, by matrices and autograd."""
    scores = scores.clone().requires_grad_()
    arcs = denominator.outgoing
    state_count = len(denominator.pdf)
    transitions = np.zeros((state_count, state_count))
    sources = arcs.state_order.repeat(np.diff(arcs.first_arc))
    np.add.at(transitions, (sources, arcs.neighbor), arcs.weight)
    transitions = torch.tensor(transitions + leaky_hmm_coefficient * denominator.initial)
    predicted = (1 + leaky_hmm_coefficient) * torch.tensor(denominator.initial, dtype=torch.float64)
    for state_scores in scores[:, denominator.pdf.astype(int)].exp():
        alpha = predicted * state_scores
        predicted = alpha @ transitions
    log_likelihood = ((1 + leaky_hmm_coefficient) * alpha.sum()).log()
    (posteriors,) = torch.autograd.grad(log_likelihood, scores)
    return log_likelihood.item(), posteriors


def assert_single_result_matches(actual, expected):
    """Compare the log-likelihood and posteriors of a batch of one with a reference's."""
    log_likelihoods, posteriors = actual
    expected_log_likelihood, expected_posteriors = expected
    assert log_likelihoods.item() == pytest.approx(expected_log_likelihood, abs=1e-5)
    torch.testing.assert_close(posteriors[0].double(), expected_posteriors, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("topology", "silence", "utterance_id", "frame_count"),
    [
        ("chain", "optional", "one", 6),
        ("chain", "optional", "two", 2),
        ("idiap", "compulsory", "four", 10),
    ],
)
def test_numerator_equals_the_sum_over_all_paths(topology, silence, utterance_id, frame_count):
    supervision, tables = build_supervision(
        frame_count, loss="ml", topology=topology, silence=silence
    )
    source = PhoneGraphSource(LEXICON, TRANSCRIPTS, None, silence)
    ((_, phone_graph, _),) = source.items(InMemorySource({utterance_id: np.zeros(9)}))
    graph, _ = TranscriptGraphCompiler(supervision.hmm).build_graph(phone_graph)
    complete_paths = [
        (states, cost + graph.final[states[-1]])
        for states, cost in enumerate_paths(graph, frame_count)
        if graph.final[states[-1]] < np.inf
    ]
    if silence == "compulsory":
        state_phones = graph.hmm_state // MAX_STATES_PER_PHONE
        edge_phones = {
            (state_phones[path[0]], state_phones[path[-1]]) for path, _ in complete_paths
        }
        assert edge_phones == {(SILENCE_ID, SILENCE_ID)}

    scores = make_random_scores(1, frame_count + 2, supervision.hmm.pdf_count)
    numerator = extract_whole_numerator(tables[utterance_id], frame_count)
    actual = ForwardBackward().compute_numerator(scores, np.array([frame_count]), [numerator])
    assert_single_result_matches(actual, sum_over_paths(graph.pdf, complete_paths, scores[0]))


@pytest.mark.parametrize(("begin", "end"), [(0, 8), (0, 4), (2, 6), (5, 8)])
def test_numerator_chunk_has_the_subpaths_within_the_tolerance(begin, end):
    output_count = 8
    tolerance = 2
    supervision, _ = build_supervision(loss="ml")
    phones = [SILENCE_ID, *supervision.hmm.phones.encode(("c", "a")), SILENCE_ID]
    compiler = TranscriptGraphCompiler(supervision.hmm)
    graph, state_nodes = compiler.build_graph(make_linear_phone_graph(phones))
    frame_ranges = np.array([[0, 0], [0, 7], [7, 11], [11, 19], [19, 23], [23, 23]])[state_nodes]
    allowed_begin = np.ceil((frame_ranges[:, 0] - tolerance) / SUBSAMPLING)
    allowed_end = np.ceil((frame_ranges[:, 1] + tolerance) / SUBSAMPLING)
    subpaths = {
        states[begin:end]
        for states, _ in enumerate_paths(graph, output_count)
        if graph.final[states[-1]] < np.inf
        and all(allowed_begin[state] <= t < allowed_end[state] for t, state in enumerate(states))
    }
    assert len(subpaths) > 1
    # Each transition costs ln 2, and so does the exit at the utterance's end.
    transition_count = end - begin if end == output_count else end - begin - 1
    paths = [(states, transition_count * np.log(2)) for states in subpaths]

    scores = make_random_scores(1, end - begin, supervision.hmm.pdf_count)
    table = encode_numerator_table(graph, frame_ranges)
    chunk = extract_numerator_chunk(table, float(SUBSAMPLING), tolerance, output_count, begin, end)
    actual = ForwardBackward().compute_numerator(scores, np.array([end - begin]), [chunk])
    assert_single_result_matches(actual, sum_over_paths(graph.pdf, paths, scores[0]))


def test_denominator_equals_the_sum_over_all_paths():
    supervision, _ = build_supervision(phone_lm_order=2)
    graph = supervision.graph
    denominator = supervision.denominator
    first_frames = [((state,), -np.log(weight)) for state, weight in enumerate(denominator.initial)]
    paths = extend_paths(graph, first_frames, 3)
    scores = make_random_scores(1, 4, supervision.hmm.pdf_count)
    actual = ForwardBackward(denominator, 0).compute_denominator(scores, np.array([4]))
    assert_single_result_matches(actual, sum_over_paths(graph.pdf, paths, scores[0]))


@pytest.mark.parametrize("max_alpha_bytes", [1, 1 << 30], ids=["checkpointed", "in_memory"])
def test_leaky_denominator_matches_dense_reference_for_unequal_lengths(
    max_alpha_bytes, monkeypatch
):
    monkeypatch.setattr(cpu_kernels, "_MAX_ALPHA_BYTES", max_alpha_bytes)
    supervision, tables = build_supervision(20)
    lengths = np.arange(2, 21)
    scores = make_random_scores(len(lengths), 20, supervision.hmm.pdf_count)
    forward_backward = ForwardBackward(supervision.denominator, LEAKY_HMM_COEFFICIENT)

    log_likelihoods, posteriors = forward_backward.compute_denominator(scores, lengths)
    for index, length in enumerate(lengths):
        expected_log_likelihood, expected_posteriors = run_dense_forward_backward(
            supervision.denominator, scores[index, :length], LEAKY_HMM_COEFFICIENT
        )
        assert log_likelihoods[index].item() == pytest.approx(expected_log_likelihood, abs=1e-4)
        torch.testing.assert_close(
            posteriors[index, :length].double(), expected_posteriors, atol=1e-5, rtol=0
        )
        assert not posteriors[index, length:].any()

    numerators = [extract_whole_numerator(tables["one"], length) for length in lengths.tolist()]
    numerator_log_likelihoods, _ = forward_backward.compute_numerator(scores, lengths, numerators)
    assert numerator_log_likelihoods.isfinite().all()
    assert (numerator_log_likelihoods < log_likelihoods).all()


def test_mmi_numerator_has_the_denominator_paths_of_its_transcript():
    frame_count = 5
    supervision, tables = build_supervision()
    graph = supervision.graph
    phones = supervision.hmm.phones
    transcript_phones = [
        phones.encode(pronunciation) + phones.encode(("a",))
        for pronunciation in LEXICON.entries["ab"]
    ]
    start_arcs = get_arc_range(graph, len(graph.pdf))
    paths = []
    for states, cost in enumerate_paths(graph, frame_count):
        frame_phones, state_indices = np.divmod(graph.hmm_state[list(states)], MAX_STATES_PER_PHONE)
        speech_phones = frame_phones[(state_indices == 0) & (frame_phones != SILENCE_ID)].tolist()
        if speech_phones in transcript_phones:
            # The denominator's initial weight replaces the cost of the first arc.
            first_arc = next(arc for arc in start_arcs if graph.target[arc] == states[0])
            initial_cost = -np.log(supervision.denominator.initial[states[0]])
            paths.append((states, cost - graph.cost[first_arc] + initial_cost))

    scores = make_random_scores(1, frame_count, supervision.hmm.pdf_count)
    numerator = extract_whole_numerator(tables["one"], frame_count)
    actual = ForwardBackward().compute_numerator(scores, np.array([frame_count]), [numerator])
    assert_single_result_matches(actual, sum_over_paths(graph.pdf, paths, scores[0]))


def test_phone_lm_has_relative_frequencies_and_the_best_long_histories():
    sentences = [[3, 4, 5, 6], [3, 4, 5, 6], [7, 4, 5, 8], [7, 4, 5, 8], [7, 4, 5, 6]]
    counts = count_phone_ngrams(map(make_linear_phone_graph, sentences), 4)

    def compute_probability(phones, max_long_histories):
        graph = build_phone_lm_graph(counts, max_long_histories)
        sources, targets = graph.arcs.T
        node = 0
        cost = 0
        for phone in *phones, BOUNDARY_ID:
            (arc,) = np.flatnonzero((sources == node) & (graph.phone[targets] == phone))
            node = targets[arc]
            cost += graph.cost[arc]
        return np.exp(-cost)

    assert compute_probability([3, 4, 5, 8], 0) == pytest.approx(2 / 5 * 2 / 5)
    assert compute_probability([3, 4, 5, 6], 1) == pytest.approx(2 / 5)
    assert compute_probability([7, 4, 5, 8], 1) == pytest.approx(3 / 5 * 2 / 3)


def build_ctc_graph(labels):
    """Return the CTC graph of `labels`, with pdf 0 as the blank."""
    pdfs = [0]
    for label in labels:
        pdfs += [label, 0]
    targets_by_state = []
    for state, pdf in enumerate(pdfs):
        targets = [state]
        if state + 1 < len(pdfs):
            targets.append(state + 1)
        if state + 2 < len(pdfs) and pdfs[state + 2] != pdf:
            targets.append(state + 2)
        targets_by_state.append(targets)
    targets_by_state.append([0, 1])  # The start state.
    final_costs = np.full(len(targets_by_state), np.inf, np.float32)
    final_costs[-3:-1] = 0
    all_targets = np.array(list(itertools.chain(*targets_by_state)), np.int32)
    return Graph(
        pdf=np.array(pdfs, np.int32),
        hmm_state=np.array(pdfs, np.int32),
        final=final_costs,
        first_arc=np.cumsum([0, *map(len, targets_by_state)], dtype=np.int32),
        target=all_targets,
        cost=np.zeros(len(all_targets), np.float32),
        word=np.zeros_like(all_targets),
    )


def test_ml_loss_equals_ctc_loss_on_a_ctc_graph():
    labels = [1, 2, 2, 3]
    frame_count = 12
    logits = make_random_scores(1, frame_count, 5).requires_grad_()
    frame_range = np.array([0, SUBSAMPLING * frame_count])
    table = encode_numerator_table(build_ctc_graph(labels), frame_range)

    objective, statistics = compute_sequence_loss(
        logits,
        torch.ones(1, frame_count).double(),
        np.array([frame_count]),
        [extract_whole_numerator(table, frame_count)],
        ForwardBackward(),
        replace(UNREGULARIZED_CONFIG, loss="ml"),
    )
    expected = torch.nn.functional.ctc_loss(
        logits.log_softmax(2).transpose(0, 1),
        torch.tensor([labels]),
        [frame_count],
        [len(labels)],
        reduction="sum",
    )
    torch.testing.assert_close(objective, expected)
    torch.testing.assert_close(statistics[0], expected)
    torch.testing.assert_close(
        torch.autograd.grad(objective, logits), torch.autograd.grad(expected, logits)
    )


def make_loss_function(lengths, **overrides):
    """Return the pdf count, and a function from network outputs to the objective.

    The examples are the first utterances in id order, with `lengths` output frames. `overrides`
    are fields of `SequenceTrainingConfig`.
    """
    config = replace(UNREGULARIZED_CONFIG, **overrides)
    supervision, tables = build_supervision(max(lengths), loss=config.loss)
    numerators = list(map(extract_whole_numerator, tables.values(), lengths))
    length_array = np.array(lengths)
    weights = torch.tensor(np.arange(max(lengths)) < length_array[:, None]).double()
    forward_backward = ForwardBackward(supervision.denominator, LEAKY_HMM_COEFFICIENT)

    def compute_objective(outputs):
        objective, _ = compute_sequence_loss(
            outputs, weights, length_array, numerators, forward_backward, config
        )
        return objective

    return supervision.hmm.pdf_count, compute_objective


def compute_gradient(loss_function, outputs):
    outputs = outputs.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(loss_function(outputs), outputs)
    return gradient


@pytest.mark.parametrize("loss", ["ml", "mmi"])
@pytest.mark.parametrize("output_penalty", [0, 0.1])
def test_sequence_loss_passes_gradcheck(loss, output_penalty):
    pdf_count, loss_function = make_loss_function([5, 3], loss=loss, output_penalty=output_penalty)
    # The denominator is computed in float32.
    tolerances = {"eps": 1e-2, "atol": 1e-3} if loss == "mmi" else {}
    outputs = make_random_scores(2, 5, pdf_count).requires_grad_()
    assert torch.autograd.gradcheck(loss_function, outputs, **tolerances)


def test_mmi_regularizers_add_their_gradients():
    pdf_count, unregularized_loss = make_loss_function([5])
    _, regularized_loss = make_loss_function([5], cross_entropy_weight=0.1, output_penalty=0.2)
    outputs = make_random_scores(1, 5, 2 * pdf_count)
    mmi_outputs, cross_entropy_logits = outputs.chunk(2, dim=2)
    _, tables = build_supervision(5)
    numerator = extract_whole_numerator(tables["four"], 5)
    _, posteriors = ForwardBackward().compute_numerator(mmi_outputs, np.array([5]), [numerator])
    mmi_gradient = compute_gradient(unregularized_loss, mmi_outputs)

    gradients = compute_gradient(regularized_loss, outputs).chunk(2, dim=2)
    expected_gradients = (
        mmi_gradient + 0.2 * mmi_outputs,
        0.1 * (cross_entropy_logits.softmax(2) - posteriors),
    )
    torch.testing.assert_close(gradients, expected_gradients, atol=1e-6, rtol=0)

    # The part of an output beyond 30 has an L2 penalty with weight 0.01.
    out_of_range_gradient = compute_gradient(unregularized_loss, mmi_outputs + 100)
    expected_gradient = mmi_gradient + 0.01 * (mmi_outputs + 70)
    torch.testing.assert_close(out_of_range_gradient, expected_gradient, atol=1e-5, rtol=0)


@pytest.mark.parametrize("loss", ["ml", "mmi"])
def test_example_without_a_path_does_not_affect_the_loss(loss):
    pdf_count, batch_loss = make_loss_function([6, 1], loss=loss, output_penalty=0.1)
    _, single_loss = make_loss_function([6], loss=loss, output_penalty=0.1)
    outputs = make_random_scores(2, 6, pdf_count).requires_grad_()
    objective = batch_loss(outputs)
    expected = single_loss(outputs[:1])
    torch.testing.assert_close(objective, expected)
    torch.testing.assert_close(
        torch.autograd.grad(objective, outputs), torch.autograd.grad(expected, outputs)
    )


@pytest.mark.parametrize(("frame_count", "scale"), [(20_000, 5), (300, 1e4), (300, 1e30)])
def test_forward_backward_is_finite_for_long_utterances_and_extreme_scores(frame_count, scale):
    words = ["ab", "c", "a"] * (frame_count // 100)
    supervision, tables = build_supervision(frame_count, {"long": words})
    scores = make_random_scores(1, frame_count, supervision.hmm.pdf_count, scale=scale).float()
    lengths = np.array([frame_count])
    numerator = extract_whole_numerator(tables["long"], frame_count)
    forward_backward = ForwardBackward(supervision.denominator, LEAKY_HMM_COEFFICIENT)
    for log_likelihoods, posteriors in (
        forward_backward.compute_numerator(scores, lengths, [numerator]),
        forward_backward.compute_denominator(scores, lengths),
    ):
        assert log_likelihoods.isfinite().all()
        torch.testing.assert_close(posteriors.sum(2), torch.ones(1, frame_count), atol=1e-4, rtol=0)


def compute_numerator_and_denominator(forward_backward, scores, lengths, numerators):
    """Return both (log-likelihoods, posteriors) pairs."""
    return (
        forward_backward.compute_numerator(scores, lengths, numerators),
        forward_backward.compute_denominator(scores, lengths),
    )


def assert_triton_matches_cpu(device):
    from senone.nnet.losses import triton_kernels

    if device == "cpu":
        # Small blocks are fast in Triton's interpreter, and each graph still has several.
        triton_kernels._BLOCK_SIZES.update({True: 16, False: 32})
    supervision, tables = build_supervision(6)
    lengths = np.array([6, 4, 1])
    numerators = [
        extract_whole_numerator(tables["one"], 6),
        extract_numerator_chunk(tables["three"], float(SUBSAMPLING), 0, 6, 1, 5),
        extract_whole_numerator(tables["two"], 1),
    ]
    cpu = ForwardBackward(supervision.denominator, LEAKY_HMM_COEFFICIENT)
    triton = triton_kernels.TritonForwardBackward(
        supervision.denominator, LEAKY_HMM_COEFFICIENT, torch.device(device)
    )
    for scale in 2, 300, 1e30:
        scores = make_random_scores(3, 6, supervision.hmm.pdf_count, scale=scale).float()
        results = compute_numerator_and_denominator(triton, scores.to(device), lengths, numerators)
        expected_results = compute_numerator_and_denominator(cpu, scores, lengths, numerators)
        for result, expected in zip(results, expected_results, strict=True):
            log_likelihoods, posteriors = (tensor.cpu() for tensor in result)
            expected_log_likelihoods, expected_posteriors = expected
            assert (log_likelihoods.isfinite() == expected_log_likelihoods.isfinite()).all()
            torch.testing.assert_close(posteriors.sum(2), expected_posteriors.sum(2))
            if scale < 1e30:
                torch.testing.assert_close(
                    (log_likelihoods, posteriors), expected, atol=2e-4, rtol=1e-6
                )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_cpu_forward_backward_returns_its_results_on_the_gpu():
    supervision, tables = build_supervision(6)
    lengths = np.array([6, 4])
    numerators = [
        extract_whole_numerator(tables["one"], 6),
        extract_whole_numerator(tables["four"], 4),
    ]
    scores = make_random_scores(2, 6, supervision.hmm.pdf_count).float()
    cpu = ForwardBackward(supervision.denominator, LEAKY_HMM_COEFFICIENT)
    results = compute_numerator_and_denominator(cpu, scores.cuda(), lengths, numerators)
    expected_results = compute_numerator_and_denominator(cpu, scores, lengths, numerators)
    for result, expected in zip(results, expected_results, strict=True):
        torch.testing.assert_close(result, tuple(tensor.cuda() for tensor in expected))


@pytest.mark.parametrize(
    ("missing_requirement", "message"),
    [("triton", "not installed"), ("compiler", "no C compiler"), ("build", "cannot build")],
)
def test_gpu_without_triton_falls_back_to_the_cpu_and_warns(
    missing_requirement, message, monkeypatch, caplog
):
    monkeypatch.setenv("CC", "gcc")
    if missing_requirement == "triton":
        monkeypatch.setitem(sys.modules, "triton", None)
    else:
        pytest.importorskip("triton")
    if missing_requirement == "compiler":
        monkeypatch.delenv("CC")
        monkeypatch.setenv("PATH", "")
    device = torch.device("cuda", 99)  # No kernel can be launched on it.
    assert type(create_forward_backward(device, None, LEAKY_HMM_COEFFICIENT)) is ForwardBackward
    assert message in caplog.text
    assert "runs on the CPU, which is slower" in caplog.text


def test_triton_kernel_matches_the_cpu_kernels():
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        assert_triton_matches_cpu("cuda")
        return
    # Triton reads TRITON_INTERPRET when it is imported, so this needs a new process.
    code = f"import {__name__}; {__name__}.assert_triton_matches_cpu('cpu')"
    subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | {"TRITON_INTERPRET": "1"},
        cwd=os.path.dirname(__file__),
        check=True,
    )


@pytest.mark.parametrize("is_log", [True, False])
def test_triton_kernel_compiles_for_sm_90(is_log, tmp_path, monkeypatch):
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    from senone.nnet.losses import triton_kernels

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel = triton_kernels._forward_backward_kernel
    buffer_types = ["*fp32", "*i64", "*fp32", "*fp32"]
    graph_types = ["*i32", "*i32", "*i32", "*fp32", "*i32", "*fp32", "*i32"]
    scalar_types = ["fp32", "i32", "i32", "i32"]
    constants = {
        "IS_LOG": is_log,
        "BLOCK": triton_kernels._BLOCK_SIZES[is_log],
        "LOG_ZERO": triton_kernels.LOG_ZERO,
    }
    argument_types = buffer_types + graph_types + scalar_types + ["constexpr"] * len(constants)
    signature = dict(zip(kernel.arg_names, argument_types, strict=True))
    source = triton.compiler.ASTSource(kernel, signature, constants)
    assembly = triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm
    assert assembly["cubin"]
    assert "sm_90" in assembly["ptx"]
    assert "bar.sync" in assembly["ptx"]
