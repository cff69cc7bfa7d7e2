#!/usr/bin/env bash
# Runs the GPU bundle. A step that fails or hangs does not stop the rest.
set -uo pipefail
shopt -s nullglob

usage="usage: run                  everything below
       run tests [FILTER]   the GPU tests, the program's against NumPy, the Python wheel's, and libyaksa's
       run sanitize         the property tests under compute-sanitizer
       run examples
       run stress [SECONDS] 16 threads of random copies (default 300 s); not part of a plain run
       run bench [ARGS]     restride bench ARGS
       run peers [ARGS]     benchmarks/peers.py ARGS; not part of a plain run
RESTRIDE_STEP_TIMEOUT limits each step, in seconds (default 300)."

bundle=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d) || exit
trap 'rm -r "$scratch"' EXIT
summary=()
failures=0

record() { # outcome, name
    summary+=("$(printf '%-16s %s' "$1" "$2")")
    [[ $1 == ok* ]] || failures=$((failures + 1))
}

# The script's own words go to stderr, so that `run bench --json` can be redirected.
step() { # name, command...
    local name=$1 start=$SECONDS
    shift
    echo "== $name" >&2
    # In the background so that Ctrl-C is seen here: timeout leaves the terminal's process group.
    timeout --kill-after=10 "${RESTRIDE_STEP_TIMEOUT:-300}" "$@" &
    running=$!
    wait "$running"
    local status=$?
    running=
    case $status in
        0) record "ok, $((SECONDS - start)) s" "$name" ;;
        124) record "TIMED OUT" "$name" ;;
        *) record "FAILED ($status)" "$name" ;;
    esac
}
running=
trap '[[ -z $running ]] || kill "$running"; exit 130' INT TERM

# The ignored tests in an executable whose names contain both patterns, but for the simulator's.
matching_tests() { # executable, pattern, pattern
    "$1" --ignored --list --format terse --skip on_simulator "$2" | sed -n 's/: test$//p' | { grep -F -- "$3" || true; }
}

# Runs each executable that has matching tests, behind an optional wrapper command.
gpu_tests() { # label, pattern, pattern, wrapper...
    local executable listed names
    [[ -d $scratch/tests ]] || tar --extract --file "$bundle/tests.tar.gz" --directory "$scratch" || exit
    for executable in "$scratch"/tests/*; do
        if ! listed=$(matching_tests "$executable" "$2" "$3"); then
            record "CANNOT START" "$1 ${executable##*/}"
        elif [[ -n $listed ]]; then
            mapfile -t names <<<"$listed"
            step "$1 ${executable##*/}" "${@:4}" "$executable" --ignored --exact "${names[@]}"
        fi
    done
}

# A step that can import the bundle's wheel, which is installed for it alone.
step_with_wheel() { # name, command...
    local packages=$scratch/packages
    if python3 -m pip install --quiet --disable-pip-version-check --no-index --no-deps \
        --target "$packages" "$bundle"/restride-*.whl >&2; then
        step "$1" env PYTHONPATH="$packages${PYTHONPATH:+:$PYTHONPATH}" PYTHONDONTWRITEBYTECODE=1 "${@:2}"
    else
        record "CANNOT INSTALL" "$1"
    fi
}

run_tests() { # filter
    local filter=${1:-} steps=${#summary[@]}
    # Otherwise a cold cache would have them test the shipped kernels in place of their own.
    local -x RESTRIDE_BACKGROUND_COMPILE=0
    gpu_tests tests on_gpu "$filter"
    # With a filter, these steps run only if the filter names them.
    if [[ pytest == *"$filter"* ]]; then
        step pytest env RESTRIDE_BIN="$bundle/restride" RESTRIDE_TEST_GPU=1 \
            python3 -B -m pytest "$bundle/python"
    fi
    if [[ "python wheel" == *"$filter"* ]]; then
        # GPU hosts often have no network, so tests of real checkpoints use only what is cached.
        step_with_wheel "python wheel" RESTRIDE_TEST_GPU=1 HF_HUB_OFFLINE="${HF_HUB_OFFLINE:-1}" \
            python3 -m pytest "$bundle/source/crates/restride-python/tests"
    fi
    if [[ yaksa == *"$filter"* ]]; then
        step yaksa bash "$bundle/yaksa/run"
    fi
    ((${#summary[@]} > steps)) || record "NO TESTS" "tests $filter"
}

run_sanitize() {
    local tool tests steps=${#summary[@]}
    for tool in memcheck racecheck; do
        # The library asks the driver about ordinary pointers, which it answers with errors.
        # racecheck can hang when kernels run at once, from several threads or on several streams.
        for tests in routes::on_gpu mixed::on_gpu on_gpu::a_gpu_agrees_with_the_oracle; do
            gpu_tests "$tool $tests" "$tests" "" \
                env CUDA_LAUNCH_BLOCKING=1 RUST_TEST_THREADS=1 RESTRIDE_THREADS=1 \
                RESTRIDE_TEST_CASES="${RESTRIDE_TEST_CASES:-60}" \
                compute-sanitizer --tool "$tool" --error-exitcode 99 --report-api-errors no
        done
    done
    ((${#summary[@]} > steps)) || record "NO TESTS" sanitize
}

run_examples() {
    local example
    for example in "$bundle"/examples/*; do
        step "example ${example##*/}" "$example"
    done
}

run_stress() { # seconds
    local seconds=${1:-300} steps=${#summary[@]}
    [[ $seconds =~ ^[1-9][0-9]*$ ]] || { echo "$usage" >&2; exit 2; }
    RESTRIDE_STEP_TIMEOUT=$((seconds + ${RESTRIDE_STEP_TIMEOUT:-300})) \
        gpu_tests stress load::on_gpu "" env RESTRIDE_TEST_SECONDS="$seconds"
    ((${#summary[@]} > steps)) || record "NO TESTS" stress
}

run_bench() {
    step bench "$bundle/restride" bench "$@"
}

run_peers() {
    step_with_wheel peers python3 "$bundle/source/benchmarks/peers.py" "$@"
}

case ${1:-all} in
    all)
        step devices "$bundle/restride" devices
        run_tests
        run_examples
        run_bench
        run_sanitize
        ;;
    tests | sanitize | examples | stress | bench | peers) "run_$1" "${@:2}" ;;
    *)
        echo "$usage" >&2
        exit 2
        ;;
esac

printf '%s\n' "" "== summary" "${summary[@]}" >&2
((failures == 0))
