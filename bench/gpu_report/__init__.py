"""Everything worth knowing from a real GPU, in one command: `python -m bench.gpu_report`."""
