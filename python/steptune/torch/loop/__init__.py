"""Mends or refuses what the user's loop does around the model, where a plan would change its
effect."""
