"""The POSIX shell script that runs a step in its container, and the format in which it reports outputs.

It needs only the shell's builtins, `sleep` and, for a large batch, `cat`. Its `$0` is the Job's name, and its arguments
are the step's command. It has nothing that the kubelet would expand, so it writes `$$` as `${$}`.
"""

from tidegate.scheduler.model.definitions import StepDefinition

FILES_DIRECTORY = "/var/run/tidegate"

# /dev/shm is writable by any user, even with a read-only root file system. For process 1, `-$$` is the whole container.
_START = """\
exec 2>&1
tidegate_message_path=$TG_OUTPUT
export TG_OUTPUT="/dev/shm/$0.outputs"
"""
_JOIN_INSTANCES = f"""\
export TG_INSTANCES_FILE="/dev/shm/$0.jsonl"
cat {FILES_DIRECTORY}/instances-*.part >"$TG_INSTANCES_FILE" || exit
"""
_PREFER_BASH = """\
if command -v bash >/dev/null; then shift; set -- bash "$@"; fi
"""
_RUN_STEP = """\
wait_for_processes() { while [ ${$} = 1 ] && kill -0 -1 2>/dev/null && sleep 1; do :; done; }
trap 'trap "" TERM; kill -TERM -${$} 2>/dev/null || kill $!; wait; wait_for_processes; exit 143' TERM
(exec "$@") &
wait $! || exit
"""
_WAIT_FOR_BACKGROUND = "wait_for_processes\n"
# The termination message is truncated, but it proves that the log must have outputs, and may replace a lost log.
_PRINT_OUTPUTS = """\
print_outputs() {
  printf '%s:%s\\n' "$0" outputs:begin
  while IFS= read -r line || [ -n "$line" ]; do printf '%s:%s%s\\n' "$0" outputs:= "$line"; done <"$TG_OUTPUT"
  printf '%s:%s\\n' "$0" outputs:end
}
[ -s "$TG_OUTPUT" ] || exit 0
if [ -w "$tidegate_message_path" ]; then print_outputs >"$tidegate_message_path"; fi
print_outputs
"""


def build_wrapper_script(step: StepDefinition, prefers_bash: bool, has_split_instances: bool) -> str:
    """Return the script for `step`. With `prefers_bash`, bash replaces the command's shell if the image has it."""
    wait = _WAIT_FOR_BACKGROUND if step.background == "wait" else ""
    start = _START + _JOIN_INSTANCES if has_split_instances else _START
    return f"{start}{_PREFER_BASH if prefers_bash else ''}{_RUN_STEP}{wait}{_PRINT_OUTPUTS}"


class OutputExtractor:
    """Separates the outputs that the wrapper printed from the rest of a log."""

    def __init__(self, job_name: str, max_bytes: int) -> None:
        self.content: bytes | None = None  # of `$TG_OUTPUT`, once it is complete; cut off soon after `max_bytes`
        self.has_found_outputs = False
        self._marker = f"{job_name}:outputs:".encode()
        self._max_bytes = max_bytes
        self._partial_content: bytearray | None = None

    def extract_outputs(self, line: bytes) -> bytes:
        """Return the part of the complete `line` that belongs to the log."""
        text, marker, record = line.partition(self._marker)  # the step's last line may lack its newline
        if not marker:
            return line
        self.has_found_outputs = True
        if record.startswith(b"begin"):
            self._partial_content = bytearray()
        elif self._partial_content is not None:
            if record.startswith(b"end"):
                self.content = bytes(self._partial_content)
            elif len(self._partial_content) <= self._max_bytes:
                self._partial_content += record[1:]
        return text

    def discard_partial_content(self) -> None:
        """Start again, before another copy of the outputs."""
        self._partial_content = None
