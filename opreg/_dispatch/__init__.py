"""Works out a call's problem, and chooses the kernel that runs it."""
