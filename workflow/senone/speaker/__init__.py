"""Speaker verification: embedding networks, their training, and the LDA/PLDA scoring back end.

`embedder` wraps an encoder, `xvector` or `ecapa`. `backend`, `plda`, `supervector`, `verification`
and `export` do not import PyTorch. See docs/speakers.md.
"""
