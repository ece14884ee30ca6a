# The workers, the gateway and their Secret.
apiVersion: v1
kind: Namespace
metadata:
  name: outpost
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# The agents' pods. Keep no Secret here: whoever may create a pod can read every Secret of its namespace.
apiVersion: v1
kind: Namespace
metadata:
  name: outpost-sandboxes
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
