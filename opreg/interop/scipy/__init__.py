"""SciPy's filters and convolutions on opreg's kernels. Only the import changes:

    from opreg.interop.scipy import ndimage, signal

Each function has SciPy's signature, result dtype and exceptions. Any name that these two modules
do not define is SciPy's own.
"""
