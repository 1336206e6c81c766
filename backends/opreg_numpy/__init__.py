import opreg


@opreg.hookimpl
def opreg_kernels() -> list[opreg.Kernel]:
    return []
