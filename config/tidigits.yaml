# The LDC's TIDIGITS, trained from a flat start as in Idiap's recipe. Point the path at your copy.
name: tidigits
corpus:
  format: tidigits
  path: /data/tidigits  # Append /data/adults to exclude the children.
  repartition: false  # true pools the sets and splits them 70/20/10, as Idiap's recipe does.
lexicon: config/tidigits.lexicon.txt
lm_order: 1  # A unigram suffices, because the digits are in random order.
jobs: 8
systems:
  ml:
    kind: sequence
    loss: ml
    topology: idiap
    silence: compulsory
    pair_count: 0
    output_penalty: 1e-5
    prior_scale: 0
    features: {kind: mfcc, sample_rate: 16000, bands: 40, coefficients: 40, high_hz: 7600}
    normalise: none
    # Eight convolutions over three frames each: the splice, and then one per dilation.
    # For the recipe's smaller network, set `dilations: [3, 5, 7]`.
    network: tdnn
    splice: 1
    dilations: [1, 3, 3, 5, 5, 7, 11]
    width: 256
    rank: 0
    curriculum: {epochs: 5, words: 1}
    epochs: 20
    chunks: {minibatch: "16"}
    optimiser: adamw
    dropout: 0
    learning_rate: 0.001
    weight_decay: 0
    speeds: [1]
    augment: {noise: 0}
