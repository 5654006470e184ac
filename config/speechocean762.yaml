# Accented English sentences, half of them spoken by children. Point the two paths at your copy.
name: speechocean762
corpus:
  format: kaldi
  path: ../shared/corpora/speechocean762
lexicon: ../shared/corpora/speechocean762/lexicon.txt
jobs: 2
systems:
  mono: {kind: mono}
  tri: {kind: tri, align_with: mono}
  lda: {kind: lda, align_with: tri}
  sat: {kind: sat, align_with: lda}
  chain: {kind: sequence, loss: mmi, align_with: sat}
  xvector: {kind: xvector}
