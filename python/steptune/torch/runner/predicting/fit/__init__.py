"""The request "fit": a table of candidates and their predicted peaks."""
