"""GMM-HMM acoustic models: Viterbi training, decision trees, LDA, MLLT, fMLLR and MAP."""

from senone.gmm.model import Gaussians, Gmm

__all__ = ["Gaussians", "Gmm"]
