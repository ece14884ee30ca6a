# Workers and their gateway, for a Temporal server and a bucket that you already have. See docs/deploy-kubernetes.md.
# An overlay must not set `namespace`: that would put agents' pods beside the Secret.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - namespaces.yaml
  - rbac.yaml
  - worker.yaml
  - gateway.yaml

images:
  - name: outpost-worker
    newName: example.com/team/outpost-worker
    newTag: "1"

# Each name gets a hash of the content, so applying a change rolls out the pods that use it.
configMapGenerator:
  - name: outpost-config
    namespace: outpost
    files:
      - outpost.toml
  - name: outpost-connection
    namespace: outpost
    literals:
      - TEMPORAL_ADDRESS=temporal-frontend.temporal.svc:7233
      - TEMPORAL_NAMESPACE=default
