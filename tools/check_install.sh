#!/usr/bin/env bash
# Installs gibbs in a new environment outside the checkout, and runs it there with nothing on the path.
#
#   check_install.sh PYTHON wheel    the wheel in wheelhouse/, installed with no compiler either
#   check_install.sh PYTHON git      the last commit, from a git URL
#   check_install.sh PYTHON bench    the benchmarks, on the wheel, with no optional peer
#
# For the first two, PYTHON has PyTorch and scikit-learn, which are borrowed to try both orders of import.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=$1 source=$2
shift 2
unset PYTHONPATH GIBBS_EMULATE_AVX512 GIBBS_SIMD
home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
"$python" -m venv "$home/env"
frameworks=$("$python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
cd "$home"

bare() { PATH=$home/env/bin "$home/env/bin/python" "$@"; }

if [ "$source" = git ]; then
    env/bin/python -m pip install --quiet "git+file://$root"
else
    bare -m pip install --quiet --only-binary :all: "$root"/wheelhouse/*.whl
fi

if [ "$source" = bench ]; then
    bare -m pip install --quiet pytest
    cp -r "$root/bench" .
    bare -m pytest bench "$@"
    exit
fi

bare "$root/tools/check_installed.py"
# A .pth file comes last on the path, so the new environment's own packages still win.
echo "$frameworks" > "$(bare -c 'import sysconfig; print(sysconfig.get_path("platlib"))')/frameworks.pth"
# Without it, scikit-learn counts cores with a program that is not on this path.
export OMP_NUM_THREADS=2
bundled=$([ "$source" = git ] || echo --bundled)
bare "$root/tools/check_installed.py" $bundled --first torch sklearn
bare "$root/tools/check_installed.py" $bundled --then sklearn torch
