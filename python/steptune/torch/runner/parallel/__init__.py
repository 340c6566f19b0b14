"""Trials on several ranks: how their runners meet, and what such a trial is checked against."""
