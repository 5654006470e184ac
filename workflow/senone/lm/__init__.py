"""Back-off n-gram language models: their tables, the ARPA format and Kneser-Ney estimation."""
