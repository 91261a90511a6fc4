"""Times Spool's GPU devices beside PyTorch on an NVIDIA card. `make gpu` runs it."""
