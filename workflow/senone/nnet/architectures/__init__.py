"""The subclasses of `Network`. The config classes of `senone.config.architectures` name them."""
