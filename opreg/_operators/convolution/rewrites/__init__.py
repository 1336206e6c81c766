"""The ways to run a convolution on a kernel that takes only a simpler one."""
