"""What compiled code has Python and PyTorch do for it while it runs."""
