"""The parts of speed.py, which measures the targets for speed."""
