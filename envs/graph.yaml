# Decoding graphs.
channels: [conda-forge]
dependencies:
  - python=3.12
  - numba=0.68.0
  - numpy=2.4.6
  - safetensors=0.8.0
  - threadpoolctl=3.7.0
  - pip
  - pip:
      - kaldifst==1.8.3
