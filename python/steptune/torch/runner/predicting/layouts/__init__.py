"""What a rank holds beside its activations, as each way of sharding lays it out in time."""
