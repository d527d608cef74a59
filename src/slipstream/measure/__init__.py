"""Plans measurements, runs them through the probe, and passes the results to the store."""
