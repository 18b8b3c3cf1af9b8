"""Race knnkern against other exact searches: `python -m asv_bench.race --help`."""
