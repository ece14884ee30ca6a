# Agents reach their models through the gateway, which holds the keys. It runs apart, to outlive a rollout of workers.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: outpost-gateway
  namespace: outpost
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: outpost-gateway
  template:
    metadata:
      labels:
        # The NetworkPolicies of agents' pods select the gateway by this label.
        app.kubernetes.io/name: outpost-gateway
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # A stopping gateway gives requests in flight up to 600 s.
      terminationGracePeriodSeconds: 630
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: gateway
          image: outpost-worker
          command:
            [outpost-temporal, gateway, --config, /app/outpost.toml, --host, 0.0.0.0, --port, "8471", --metrics-port, "8473"]
          env:
            - { name: HOME, value: /tmp }
          envFrom:
            - secretRef: { name: outpost }
          ports:
            - { name: gateway, containerPort: 8471 }
            - { name: egress-probe, containerPort: 8472 }
            # Scrape the pod. The Service, which agents use, leaves this port out.
            - { name: metrics, containerPort: 8473 }
          startupProbe:
            httpGet: { path: /healthz, port: gateway }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: gateway }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /healthz, port: gateway }
            periodSeconds: 5
            timeoutSeconds: 3
          lifecycle:
            # The Service sends new connections here for a moment after the pod is told to stop.
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 1Gi }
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
---
apiVersion: v1
kind: Service
metadata:
  name: outpost-gateway
  namespace: outpost
spec:
  selector:
    app.kubernetes.io/name: outpost-gateway
  # Keep each number the same as the pod's, since a NetworkPolicy names one number for both.
  ports:
    - { name: gateway, port: 8471, targetPort: gateway }
    # With `egress`, a pod proves that its policy is enforced by losing its way to this port.
    - { name: egress-probe, port: 8472, targetPort: egress-probe }
