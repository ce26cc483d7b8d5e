"""What dstop costs, beside nvitop and htop."""
