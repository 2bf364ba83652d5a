"""What `python -m gpuboost` runs."""
