#!/usr/bin/env bash
# Installs what the real-engine tests need: llama-server, Ollama, the official
# Python clients and three small models. FITGATE_ENGINES chooses the directory.
#
# A step is stamped with its inputs only once it has finished, so a re-run
# repeats just the steps that were interrupted or whose inputs changed.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
root=${FITGATE_ENGINES:-${XDG_CACHE_HOME:-$HOME/.cache}/fitgate/engines}
mkdir -p "$root/models" "$root/.stamps"
root=$(cd "$root" && pwd) # micromamba takes a bare relative prefix for a name

# step PRODUCT INPUTS COMMAND... runs COMMAND unless PRODUCT was made from INPUTS.
step() {
	local product=$1 inputs=$2 stamp=$root/.stamps/${1##*/}
	shift 2
	if [[ -e $root/$product && -f $stamp && $(<"$stamp") == "$inputs" ]]; then
		return
	fi
	echo "Installing $product" >&2
	rm -f "$stamp"
	"$@"
	printf '%s\n' "$inputs" >"$stamp"
}

# create_env NAME PACKAGE... starts afresh: a half-linked environment can look complete.
create_env() {
	local prefix=$root/$1
	shift
	if ! command -v micromamba >/dev/null; then
		echo "setup.sh: micromamba is not on PATH. Install it, then run this script again." >&2
		exit 1
	fi
	rm -rf "$prefix"
	micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@"
}

create_python() {
	create_env python "$python" pip
	# -I keeps the user's own site-packages from satisfying a requirement.
	"$root/python/bin/python" -I -m pip install --quiet --root-user-action ignore \
		--no-warn-script-location --requirement "$here/requirements.txt"
}

convert() {
	local model=$root/models/$1.gguf
	"$root/python/bin/python" -I "$here/to_gguf.py" "$1" "$model.part"
	mv "$model.part" "$model"
}

llama='llama.cpp=9222=cpu*'
ollama='ollama=0.24.*=cpu*'
python='python=3.12'

# Separate environments: in a shared one, Ollama's runner crashes on model load.
step llama.cpp/bin/llama-server "$llama" create_env llama.cpp "$llama"
step ollama/bin/ollama "$ollama" create_env ollama "$ollama"
step python/bin/python "$python $(cksum <"$here/requirements.txt")" create_python
for kind in chat embed rerank; do
	step "models/$kind.gguf" "$(cksum <"$here/to_gguf.py")" convert "$kind"
done

echo "Engines and models are in $root"
