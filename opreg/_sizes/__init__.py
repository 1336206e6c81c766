"""Open sizes: planning code runs once on them, and what it leaves serves other sizes too."""
