# Every acoustic network on CMU's AN4. It has the same `name` as an4.yaml, so it reuses those results.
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
  cnn1d: {kind: frame, align_with: sat, network: cnn1d}
  cnn2d: {kind: frame, align_with: sat, network: cnn2d}
  lstm: {kind: frame, align_with: sat, network: lstm}
  blstm: {kind: frame, align_with: sat, network: blstm}
  tdnn: {kind: frame, align_with: sat, network: tdnn}
  ml: {kind: sequence, loss: ml, sweep: {seed: [777, 1, 2]}}
  flat: {kind: sequence, loss: mmi, sweep: {seed: [777, 1, 2]}}
  chain: {kind: sequence, loss: mmi, align_with: sat, sweep: {seed: [777, 1, 2]}}
