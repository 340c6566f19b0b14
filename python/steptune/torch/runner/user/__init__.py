"""The user's code: loading it, and finding out what it trains and how."""
