#!/usr/bin/env bash
# Builds FOLDER/python: an aarch64 Python that runs under QEMU and has opreg's dependencies.
# It needs Debian and its qemu-user package, and changes nothing outside FOLDER.
#
#     tools/make_arm_python.sh FOLDER HOST_PYTHON
set -euo pipefail
command -v qemu-aarch64 >/dev/null || { echo "qemu-aarch64 is missing: install qemu-user" >&2; exit 1; }
rm -rf "${1:?}"/{apt,root,site}
mkdir -p "$1"/apt/{lists,archives}/partial
folder="$(cd "$1" && pwd)" host_python="$2"

# With a state folder of its own, apt sees an empty arm64 system.
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
    -o APT::Sandbox::User="$(id -un)" -o Dir::State="$folder/apt" -o Dir::State::status=/dev/null
    -o Dir::Cache="$folder/apt")
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends python3 libstdc++6
for package in "$folder"/apt/archives/*.deb; do
    dpkg-deb --extract "$package" "$folder/root"
done
[ -e "$folder/root/lib" ] || ln -s usr/lib "$folder/root/lib"

# -0 makes this script sys.executable, so that the tests' subprocesses are emulated too.
cat >"$folder/python" <<END
#!/bin/sh
export PYTHONHOME="$folder/root/usr" PYTHONNOUSERSITE=1
export PYTHONPATH="\${PYTHONPATH:+\$PYTHONPATH:}$PWD:$PWD/backends:$folder/site"
exec qemu-aarch64 -cpu neoverse-n1 -L "$folder/root" -0 "\$0" "$folder/root/usr/bin/python3" "\$@"
END
chmod +x "$folder/python"

version="$("$folder/python" -c 'import sys; print(*sys.version_info[:2], sep=".")')"
"$host_python" -m pip install --quiet --disable-pip-version-check --no-compile --only-binary=:all: \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
    --python-version "$version" --target "$folder/site" . hypothesis pytest
