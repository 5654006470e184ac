"""One reader per corpus format.

A reader takes a path and the `CorpusConfig`, and yields a `CorpusEntry` for each utterance. It
opens no audio. `senone.corpus.loading.READERS` maps each value of `corpus.format` to its reader.
"""
