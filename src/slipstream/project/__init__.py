"""The measured project: its config, its git history, and builds of its commits."""
