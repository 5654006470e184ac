# Speaker embeddings on CMU's AN4. They need no lexicon, and can share an4.yaml's results directory.
name: an4
corpus:
  format: sphinx
  path: ../shared/corpora/an4
jobs: 2
systems:
  xvector: {kind: xvector}
