"""Lazy results for Dask arrays. Pass one to `invoke` or `backward`: there is nothing to import."""

from opreg.interop._extras import require as _require

_require("dask.array", "dask")
