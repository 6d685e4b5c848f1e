"""einloom beside the fastest libraries for each job. Run `python -m benchmarks --help` from the checkout."""
