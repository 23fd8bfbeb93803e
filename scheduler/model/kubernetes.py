"""The Kubernetes settings, the location of an attempt in a cluster, and the merging of `pod` values."""

from typing import Any, NamedTuple

from msgspec import Struct

type Manifest = dict[str, Any]  # a Kubernetes object or a part of one, as JSON

LOCATION_PREFIX = "kubernetes:"
INSTALL_EXTRA_FIX = "install the `kubernetes` extra: pip install '.[kubernetes]' in a copy of the repository"
# The field that identifies an item of each list that is merged. Any other list is replaced.
_MERGE_KEYS = {"volumeMounts": "mountPath"} | dict.fromkeys(("containers", "initContainers", "volumes", "env"), "name")


class KubernetesSettings(Struct, frozen=True, omit_defaults=True):
    """The top-level `kubernetes` key. An empty `namespace` or `context` is the default of the credentials."""

    namespace: str = ""
    context: str = ""
    pod: dict[str, Any] = {}


class ClusterLocation(NamedTuple):
    """Where an attempt's Job is. It is recorded with the attempt, so an edit of the settings cannot lose the Job."""

    namespace: str
    context: str

    def __str__(self) -> str:
        return f"{LOCATION_PREFIX}{self.namespace}{'@' if self.context else ''}{self.context}"


def parse_cluster_location(location: str) -> ClusterLocation | None:
    """Return the parts of `location`, or None if it is not in a cluster."""
    if not location.startswith(LOCATION_PREFIX) or location.startswith(f"{LOCATION_PREFIX}/"):  # a host of that name
        return None
    namespace, _, context = location.removeprefix(LOCATION_PREFIX).partition("@")
    return ClusterLocation(namespace, context)


def merge_manifests(base: Manifest, override: Manifest) -> Manifest:
    """Return `override` merged over `base`, without changing either. A null stays, and the API server ignores it."""
    merged = base | override
    for field, value in override.items():
        base_value = base.get(field)
        if isinstance(value, dict) and isinstance(base_value, dict):
            merged[field] = merge_manifests(base_value, value)
        elif field in _MERGE_KEYS and _is_list_of_maps(value) and _is_list_of_maps(base_value):
            items: dict[str, Manifest] = {}
            for item in (*base[field], *value):
                key = str(item.get(_MERGE_KEYS[field]))
                is_container = field in ("containers", "initContainers")  # other items have exclusive fields
                items[key] = merge_manifests(items.get(key, {}), item) if is_container else item
            merged[field] = list(items.values())
    return merged


def _is_list_of_maps(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)
