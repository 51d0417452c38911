#!/usr/bin/env bash
# Usage: run_case.sh CASE_FILE TOOL...
# Runs the commands in a case file as a user would type them, in a scratch folder, and checks what comes out:
#   # RUN: COMMAND     %s is the rest of the file, and $TESTDATA the folder testdata
#   # EXIT: N          of the command above; 0 if not given
#   # STDOUT: TEXT     must appear; likewise STDERR, and STDOUT-NOT and STDERR-NOT for what must not
# An exit code of 2 must always come with nothing on standard output.
set -euo pipefail

case_file=$(readlink -f "$1")
for tool in "${@:2}"; do PATH=$(dirname "$(readlink -f "$tool")"):$PATH; done
export TESTDATA=$PWD/testdata
cd "$(mktemp -d -p "${TEST_TMPDIR:-/tmp}")"
# Blank lines stand in for the directives, so that line numbers hold.
sed -E 's/^# (RUN|EXIT|STD[A-Z-]+):.*//' "$case_file" >input

command="" expected_exit=0 actual_exit=0 failures=0

fail() {
  printf 'FAILED: %s\n  %s\n--- stdout\n%s\n--- stderr\n%s\n\n' "$command" "$1" "$(head -c 3000 .STDOUT)" "$(<.STDERR)"
  failures=$((failures + 1))
}

check_exit() {
  [[ $actual_exit == "$expected_exit" ]] || fail "exit $actual_exit, not $expected_exit"
  [[ $actual_exit != 2 || ! -s .STDOUT ]] || fail "exit 2 with something on standard output"
}

while IFS= read -r line; do
  [[ $line =~ ^#\ ([A-Z-]+):\ (.*)$ ]] || continue
  directive=${BASH_REMATCH[1]} text=${BASH_REMATCH[2]}
  case $directive in
    RUN)
      check_exit
      command=${text//%s/input} expected_exit=0 actual_exit=0
      bash -o pipefail -c "$command" >.STDOUT 2>.STDERR </dev/null || actual_exit=$?
      ;;
    EXIT) expected_exit=$text ;;
    STDOUT | STDERR) grep -qaF -- "$text" ".$directive" || fail "$directive lacks: $text" ;;
    STDOUT-NOT | STDERR-NOT) ! grep -qaF -- "$text" ".${directive%-NOT}" || fail "${directive%-NOT} has: $text" ;;
    *) fail "unknown directive $directive" ;;
  esac
done <"$case_file"
check_exit
[[ -n $command && $failures == 0 ]]
