"""Builds the Secrets of an attempt, which hold its files and the values that must not appear in its Job."""

import base64

from tidegate.scheduler.model.kubernetes import Manifest, merge_manifests
from tidegate.signals.errors import InputError

INSTANCES_FILE_NAME = "instances.jsonl"  # the key of a file that fits in one Secret

_MAX_SECRET_BYTES = 1024 * 1024
_MAX_PART_COUNT = 16  # the wrapper joins the parts in /dev/shm, which has 64 MiB


def build_secrets(metadata: Manifest, values: dict[str, str], instances: str | None) -> list[Manifest]:
    """Return a Secret with `values`, if there are any, and one for each part of the `instances` file."""
    encoded = {key: value.encode("utf-8", "surrogateescape") for key, value in values.items()}
    if (size := sum(map(len, encoded.values()))) > _MAX_SECRET_BYTES:
        raise InputError(
            f"its script and private variables have {size:,} bytes, and the limit of a Kubernetes Secret is "
            f"{_MAX_SECRET_BYTES:,}; put large values in the image or in a volume"
        )
    secrets = [_build_secret(metadata, encoded)] if encoded else []
    if instances is None:
        return secrets
    content, max_bytes = instances.encode(), _MAX_PART_COUNT * _MAX_SECRET_BYTES
    if len(content) > max_bytes:
        raise InputError(
            f"its instances file has {len(content):,} bytes, and the limit in a pod is {max_bytes:,}; "
            "set `batch` to a smaller number"
        )
    for index, offset in enumerate(range(0, len(content), _MAX_SECRET_BYTES)):
        key = f"instances-{index:02}.part" if len(content) > _MAX_SECRET_BYTES else INSTANCES_FILE_NAME
        part_metadata = metadata | {"name": f"{metadata['name']}-{index}"}
        secrets.append(_build_secret(part_metadata, {key: content[offset : offset + _MAX_SECRET_BYTES]}))
    return secrets


def set_secret_owner(secret: Manifest, job: Manifest) -> Manifest:
    """Return `secret` as a dependent of the created `job`, so that Kubernetes deletes it with the Job."""
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job["metadata"]["name"], "uid": job["metadata"]["uid"]}
    return merge_manifests(secret, {"metadata": {"ownerReferences": [owner]}})


def _build_secret(metadata: Manifest, values: dict[str, bytes]) -> Manifest:
    data = {key: base64.b64encode(value).decode() for key, value in values.items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "immutable": True, "data": data}
