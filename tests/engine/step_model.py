"""A plain model of docs/step-conditions.md, for steps that run one at a time. It shares no code with the engine."""


class StepModel:
    """The executions of one instance. `kept` is what a resume does not repeat."""

    def __init__(self, job):
        self.job = job
        self.steps = {step.name: step for step in job.steps}
        self.kept = {}  # the state, by name
        self.skipped = set()

    def list_descendants(self, name):
        names = {name}
        for step in self.job.steps:
            if names.intersection(step.after):
                names.add(step.name)
        return names

    def list_awaited(self, step):
        if step.when == "success" or step.after:
            return step.after
        implicit = [other for other in self.job.steps if other.when != "success" and not other.after]
        excluded = {*self.list_descendants(other.name) for other in implicit}
        return [other.name for other in self.job.steps if other.when == "success" and other.name not in excluded]

    def has_bad_ancestor(self, step, states):
        return any(
            states[name] in ("failed", "stopped", "not_run", "cut") or self.has_bad_ancestor(self.steps[name], states)
            for name in self.list_awaited(step)
        )

    def find_state_without_attempt(self, step, states, is_cancelled):
        """Return the state of a step that does not get its turn, or None."""
        awaited_states = [states[name] for name in self.list_awaited(step)]
        if step.name in self.kept:
            return self.kept[step.name]
        if step.when == "failure":
            triggers = {"failed", "stopped"} if step.after else {"failed", "stopped", "cut"}
            return None if triggers.intersection(awaited_states) else "skipped"
        if step.when == "always":
            return None
        if "failed" in states.values() and self.job.on_failure == "stop":
            return "not_run"
        if self.has_bad_ancestor(step, states):
            return "not_run"
        if is_cancelled:
            return "cut"
        return "skipped" if set(awaited_states) == {"skipped"} else None

    def run_execution(self, is_failing, cancel_at=None, from_step=None):
        """Return the step of each attempt, the final state of each step, and the result.

        `is_failing(name, attempt)` decides an attempt. The execution is cancelled during the attempt at `cancel_at`.
        """
        if from_step:
            self.drop_kept(self.list_following(from_step))
        attempts, states, is_cancelled = [], {}, False
        while len(states) < len(self.steps):
            eligible = [
                (step, self.find_state_without_attempt(step, states, is_cancelled))
                for step in self.job.steps
                if step.name not in states and all(name in states for name in self.list_awaited(step))
            ]
            step, state = next((pair for pair in eligible if pair[1]), eligible[0])
            failure = "tolerated" if step.allow_failure else "failed"
            if state is None and step.condition not in (None, "true"):
                state = "skipped" if step.condition == "false" else failure
            attempt = 0
            while state is None:
                if step.name in self.skipped:
                    self.skipped.remove(step.name)
                    self.drop_kept(self.list_descendants(step.name))
                attempt += 1
                is_cancelled |= len(attempts) == cancel_at
                attempts.append(step.name)
                if is_cancelled and step.when == "success":
                    state = "stopped"
                elif not is_failing(step.name, attempt):
                    state = "succeeded"
                elif attempt > step.retries:
                    state = failure
            states[step.name] = state
        for name, state in states.items():
            if self.steps[name].when == "success" and state in ("succeeded", "tolerated"):
                self.kept[name] = state
            elif self.steps[name].when == "success" and state == "skipped":
                self.skipped.add(name)
        self.drop_kept([*self.steps[name].after for name in attempts if self.steps[name].when != "success"])
        result = "cancelled" if is_cancelled else "failed" if "failed" in states.values() else "ok"
        return attempts, {name: state.replace("cut", "not_run") for name, state in states.items()}, result

    def list_following(self, name):
        is_list = not any(step.after for step in self.job.steps if step.when == "success")
        if is_list and self.job.on_failure == "stop" and self.steps[name].when == "success":
            return list(self.steps)[list(self.steps).index(name) :]
        return self.list_descendants(name)

    def drop_kept(self, names):
        for name in names:
            self.kept.pop(name, None)
