# Sourced by the other scripts. `activate_environment EXTRAS [PIP_ARGUMENT...]` creates and activates .venv.

root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"

# Prints the first interpreter with a supported version. PYTHON overrides the candidates.
find_python() {
    local candidate
    for candidate in ${PYTHON:-python3 python3.12 python3.13 python3.11}; do
        if "$candidate" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "amlbase needs Python 3.11 to 3.13. Install one, or set PYTHON to its path." >&2
    return 1
}

# Prints the major CUDA version of the extras that suit the NVIDIA driver, 12 or 13, and nothing if none does.
get_cuda_version() {
    local python="$root/.venv/bin/python" major
    # Without an interpreter, activate_environment reports the error.
    [ -x "$python" ] || python="$(find_python 2>/dev/null)" || return 0
    major="$("$python" -P "$root/core/backend/hardware.py")"
    if [ "$major" -ge 13 ]; then echo 13; elif [ "$major" -eq 12 ]; then echo 12; fi
}

# Succeeds if these arguments of `amlbase run`, or an experiment that they name, select a network.
has_network_model() {
    local argument experiment text="$*"
    for argument in "$@"; do
        case "$argument" in experiment=* | +experiment=*)
            for experiment in $(tr , ' ' <<<"${argument#*=}"); do
                text+=" $(sed 's/#.*//' "$root/conf/experiment/$experiment.yaml" 2>/dev/null || true)"
            done
            ;;
        esac
    done
    grep -Eq '(^|[^[:alpha:]/])(pna|gcpal|gin|fraudgt|network_table)([^[:alpha:]/]|$)' <<<"$text"
}

# Prints the extras for `amlbase run` with these arguments. torch takes several gigabytes, so it is installed only when
# a network is selected. Once installed it stays selected, because on CUDA 12 it replaces RAPIDS.
get_run_extras() {
    local cuda_version gnn_extra=""
    cuda_version="$(get_cuda_version)"
    if has_network_model "$@" || is_installed torch; then gnn_extra=gnn; fi
    case "$cuda_version:$gnn_extra" in
    12:) echo cuda12,rapids12 ;;
    1?:*) echo "cuda$cuda_version${gnn_extra:+,$gnn_extra}" ;;
    *) echo "$gnn_extra" ;;
    esac
}

# Succeeds if .venv has this distribution, whose name is written with underscores.
is_installed() {
    compgen -G "$root/.venv/lib/*/site-packages/$1-*.dist-info" >/dev/null
}

run_pip() {
    "$root/.venv/bin/pip" --disable-pip-version-check "$@"
}

# On Python 3.11, XGBoost depends on CUDA 12's NCCL, which installs the same files as the CUDA 13 one of torch and
# RAPIDS. XGBoost loads it only to train on several GPUs, so the CUDA 13 one is kept.
remove_duplicate_nccl() {
    local version
    if is_installed nvidia_nccl_cu12 && is_installed nvidia_nccl_cu13; then
        version="$(run_pip show nvidia-nccl-cu13 | sed -n 's/^Version: //p')"
        run_pip uninstall --quiet --yes nvidia-nccl-cu12
        run_pip install --quiet --force-reinstall --no-deps "nvidia-nccl-cu13==$version"
    fi
}

# A stamp file records each installation, so pip runs again only for other arguments or an edited pyproject.toml.
activate_environment() {
    local extras="$1" python stamp_file
    shift
    if [ ! -x "$root/.venv/bin/pip" ]; then
        python="$(find_python)"
        "$python" -m venv "$root/.venv"
    fi
    stamp_file="$root/.venv/installed-$({ cat "$root/pyproject.toml"; echo "$extras $*"; } | cksum | cut -d' ' -f1)"
    if [ ! -e "$stamp_file" ]; then
        echo "Installing amlbase${extras:+[$extras]} into .venv" >&2
        if [[ "$extras" == *cuda12*gnn* ]] && is_installed cudf_cu12; then
            run_pip uninstall --quiet --yes cudf-cu12 pylibcugraph-cu12
        fi
        run_pip install --quiet --upgrade pip # the version that comes with Python may not resolve cuda13,gnn
        run_pip install --quiet -e "$root${extras:+[$extras]}" "$@"
        remove_duplicate_nccl
        touch "$stamp_file"
    fi
    export PATH="$root/.venv/bin:$PATH"
}

# Few of the libraries' modules are ever imported, so their bytecode is written on first import and not by pip.
activate_development_environment() {
    local requirements
    case "$(get_cuda_version)" in
    12) requirements=(dev,cuda12,gnn) ;;
    13) requirements=(dev,cuda13,gnn torch==2.13.0) ;;
    *) requirements=(dev,simulated-gpu,gnn torch==2.13.0) ;;
    esac
    export PYTHONDONTWRITEBYTECODE=
    activate_environment "${requirements[@]}" --no-compile
}
