"""From a call's arguments to the kernel that runs it."""
