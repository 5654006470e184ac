"""The graph type, and the decoding, transcript, numerator and denominator graphs."""

from senone.graphs.graph import Graph
from senone.hmm.phones import Phones

__all__ = ["Graph", "Phones"]
