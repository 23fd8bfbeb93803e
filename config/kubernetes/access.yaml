# Steps get a namespace of their own: whoever can create a Job can mount any Secret of its namespace.
apiVersion: v1
kind: Namespace
metadata:
  name: tidegate
  labels: {pod-security.kubernetes.io/warn: restricted}
---
apiVersion: v1
kind: Namespace
metadata: {name: tidegate-jobs}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: tidegate, namespace: tidegate}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: tidegate, namespace: tidegate-jobs}
rules:
  # A Job is created suspended, and resumed with a patch.
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, list, watch, patch, delete]}
  # A pod is deleted directly only if its Job was deleted without it.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  # Only an event says why a Job's pod was refused.
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  # An attempt's Secret is never read back, and is deleted with its Job.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tidegate, namespace: tidegate-jobs}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tidegate}
subjects:
  - {kind: ServiceAccount, name: tidegate, namespace: tidegate}
