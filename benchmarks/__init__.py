"""Each module reruns some of the figures in docs/: `python -m benchmarks.NAME`."""
