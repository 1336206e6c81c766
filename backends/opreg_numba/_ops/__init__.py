"""The Ops. Each builds the tables for a plan, and has the loop nest of one task."""
