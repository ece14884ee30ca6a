# The worker's account has rights only among the agents' pods, and none in its own namespace.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: outpost-worker
  namespace: outpost
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: outpost-worker
  namespace: outpost-sandboxes
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, delete]
  # An exec over a WebSocket is a GET, and some versions of Kubernetes ask for `create` as well.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  # Only a sandbox with `egress` needs this rule.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: outpost-worker
  namespace: outpost-sandboxes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: outpost-worker
subjects:
  - kind: ServiceAccount
    name: outpost-worker
    namespace: outpost
