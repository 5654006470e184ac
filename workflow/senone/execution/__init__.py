"""The hooks into Snakemake. No other part of the library imports it."""
