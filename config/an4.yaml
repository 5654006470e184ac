# CMU's AN4, with its own lexicon and language model. Point the three paths at your copy of it.
name: an4
corpus:
  format: sphinx
  path: ../shared/corpora/an4
lexicon: ../shared/corpora/an4/etc/an4.dic
lm: ../shared/corpora/an4/etc/an4.lm
jobs: 2
systems:
  mono: {kind: mono}
  tri: {kind: tri, align_with: mono}
  lda: {kind: lda, align_with: tri}
  sat: {kind: sat, align_with: lda}
  dnn: {kind: frame, align_with: sat, network: dnn}
