# The demo: synthetic connected digits. senone's docs/settings.md describes every setting.
name: demo
corpus:
  format: tidigits
  path: demo/corpus
lexicon: demo/lexicon.txt
lm_order: 1  # A unigram suffices, because the digits are in random order.
jobs: 2
device: cpu  # The network is too small to need a GPU.
systems:
  mono: {kind: mono}
  tri: {kind: tri, align_with: mono}
  dnn: {kind: frame, align_with: tri, network: dnn}
