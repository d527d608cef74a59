"""The files that `slipstream init` generates: config, first benchmark and workflows."""
