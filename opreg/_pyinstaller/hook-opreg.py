"""Bundles the built-in plugins, and the installed ones with their entry points."""

from PyInstaller.utils.hooks import collect_entry_point, collect_submodules

from opreg._registry.discovery import BUILTIN_PLUGINS

datas, hiddenimports = collect_entry_point("opreg")
for module in BUILTIN_PLUGINS.values():
    hiddenimports += collect_submodules(module)
