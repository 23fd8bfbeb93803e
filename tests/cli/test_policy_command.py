import json
import select
import subprocess


def test_each_reply_arrives_before_the_next_message_is_sent(project, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    node = project.spawn_command("policy", stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)

    def send_message(type, **fields):
        message = {"src": "c", "dest": "n", "body": {"type": type, "msg_id": 1, **fields}}
        node.stdin.write(json.dumps(message).encode() + b"\n")

    def read_reply():
        assert select.select([node.stdout], [], [], 30)[0], "the reply was not flushed"
        return json.loads(node.stdout.readline())["body"]

    send_message("init", node_id="n", node_ids=["n"])
    assert read_reply()["type"] == "init_ok"
    node.stdin.write(b"not json\n")
    assert read_reply()["type"] == "error"
    send_message("submit_job", job={"id": "low"})
    send_message("submit_job", job={"id": "high", "priority": 5})
    for expected in ("high", "low"):
        send_message("schedule", current_time=0)
        assert read_reply()["job_id"] == expected

    assert node.communicate(timeout=30)[0] == b""
    assert node.returncode == 0
    assert not (project.directory / ".tidegate").exists()
