# A worker keeps nothing that matters. When its pod goes, another takes over its agents from the shared store.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: outpost-worker
  namespace: outpost
spec:
  # There is no `replicas`, so that applying this again does not undo `kubectl scale` or an autoscaler.
  selector:
    matchLabels:
      app.kubernetes.io/name: outpost-worker
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: outpost-worker
    spec:
      serviceAccountName: outpost-worker
      enableServiceLinks: false
      # The pod's own first process then reaps what git leaves behind.
      shareProcessNamespace: true
      # Keep it above the config's drain_s.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: outpost-worker
          env:
            - { name: HOME, value: /tmp }
          envFrom:
            - configMapRef: { name: outpost-connection }
            - secretRef: { name: outpost }
          ports:
            - { name: health, containerPort: 8080 }
          # The port opens once the worker has reached Temporal.
          startupProbe:
            httpGet: { path: /healthz, port: health }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: health }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: health }
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /app/outpost.toml, subPath: outpost.toml, readOnly: true }
            - { name: state, mountPath: /var/lib/outpost }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: outpost-config } }
        - { name: state, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
