"""The CPU and the GPU, as the runner times, meters and guards them."""
