"""Training objectives: frame-level losses, and maximum likelihood and LF-MMI over graphs."""
