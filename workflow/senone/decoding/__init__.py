"""Algorithms on graphs: beam search, Viterbi alignment, lattice rescoring and forward-backward."""
