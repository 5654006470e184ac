"""Build the decoding graphs of a stored acoustic model."""

import logging

from senone.formats import PathLike, load_arrays
from senone.gmm import Gmm
from senone.graphs.graph import Graph, save_graph
from senone.graphs.hclg import build_decoding_graph
from senone.hmm.model import Hmm
from senone.lm.ngram import NgramModel
from senone.text.lexicon import Lexicon

log = logging.getLogger(__name__)


def build_model_graphs(
    model_path: PathLike, lexicon: Lexicon, language_model: NgramModel
) -> tuple[Graph, list[str], Graph]:
    """Return the HCLG graph, its word table and the graph for fMLLR passes, as `load_graph` does.

    The two graphs are the same object, except for a sequence model with an fMLLR GMM, whose HMM
    differs from the model's.
    """
    header, arrays = load_arrays(model_path)
    hmm = Hmm.deserialize(header, arrays)
    gmm = Gmm.from_model_file_state(header, arrays)
    graph, words = build_decoding_graph(hmm, lexicon, language_model)
    adaptation_graph = graph
    if gmm and gmm.hmm.self_loop_scale != hmm.self_loop_scale:
        adaptation_graph, _ = build_decoding_graph(gmm.hmm, lexicon, language_model)
    log.info("%d words, %d states, %d arcs", len(words) - 1, len(graph.final), len(graph.target))
    return graph, words, adaptation_graph


def write_decoding_graph(
    graph_path: PathLike, model_path: PathLike, lexicon: Lexicon, language_model: NgramModel
) -> None:
    """Write the result of `build_model_graphs` to `graph_path`."""
    graph, words, adaptation_graph = build_model_graphs(model_path, lexicon, language_model)
    save_graph(graph_path, graph, words, None if adaptation_graph is graph else adaptation_graph)
