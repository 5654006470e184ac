"""Phone numbering, HMM topologies and transitions, and the phonetic decision tree."""
