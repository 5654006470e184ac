"""An ARPA sample, and a reference implementation of back-off n-gram probabilities."""

ARPA = "\\data\\\nngram 1=2\n\n\\1-grams:\n-0.5\t</s>\n-0.25 a -0.1\n\n\\end\\\n"


def compute_log_probability(ngrams, history, word):
    """Return log10 P(word | history), as the ARPA format defines it.

    `ngrams` maps each n-gram to its log10 probability and log10 back-off weight.
    """
    if (*history, word) in ngrams:
        log_probability, _ = ngrams[*history, word]
        return log_probability
    _, log_backoff = ngrams.get(history, (0, 0))
    return log_backoff + compute_log_probability(ngrams, history[1:], word)
