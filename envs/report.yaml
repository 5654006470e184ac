# The report.
channels: [conda-forge]
dependencies:
  - python=3.12
  - jinja2=3.1.6
  - matplotlib-base=3.11.2
  - numba=0.68.0
  - numpy=2.4.6
  - pandas=3.0.5
  - praatio=6.2.2
  - pysoundfile=0.14.0
  - safetensors=0.8.0
  - soxr-python=1.1.0
  - threadpoolctl=3.7.0
