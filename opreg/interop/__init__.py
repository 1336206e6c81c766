"""Bridges to other libraries: `onnx`, `dask` and `autograd`. Each is imported only when used."""
