"""`Resample`: rows are picked, or blended with weights."""
