# One scheduler, with SQLite on its volume. Edit the image and the jobs; docs/install.md has the steps.
apiVersion: v1
kind: ConfigMap
metadata: {name: tidegate-project, namespace: tidegate}
data:
  tidegate.yaml: |
    kubernetes: {namespace: tidegate-jobs}
    slots: 20
    jobs:
      hello:
        cron: "0 * * * *"
        image: docker.io/library/busybox:stable
        run: echo "hello from $TG_INSTANCE"
---
apiVersion: v1
kind: Service
metadata: {name: tidegate, namespace: tidegate}
spec:
  selector: {app.kubernetes.io/name: tidegate}
  # The page and its metrics are most needed while /healthz fails.
  publishNotReadyAddresses: true
  ports:
    - {name: http, port: 8750, targetPort: http}
---
# Unlike a Deployment, a StatefulSet never runs two pods on one volume.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: tidegate, namespace: tidegate}
spec:
  replicas: 1
  serviceName: tidegate
  selector:
    matchLabels: {app.kubernetes.io/name: tidegate}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tidegate}
    spec:
      serviceAccountName: tidegate
      enableServiceLinks: false
      # Longer than the longest step that has no `image`. Steps in pods are adopted, and not waited for.
      terminationGracePeriodSeconds: 3600
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tidegate
          image: registry.example.com/tidegate:0.1.0
          args: [serve, --host, 0.0.0.0, --allow-host, tidegate.tidegate.svc]
          envFrom:
            # TIDEGATE_TOKEN, TIDEGATE_DATABASE, and the sources of `secrets`.
            - secretRef: {name: tidegate, optional: true}
          ports:
            - {name: http, containerPort: 8750}
          startupProbe:
            tcpSocket: {port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          # A restart loses the steps that run in this container and rarely cures an outage, so it takes ten minutes.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            periodSeconds: 30
            failureThreshold: 20
          resources:
            requests: {cpu: 100m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: project, mountPath: /srv/tidegate, readOnly: true}
            - {name: state, mountPath: /var/lib/tidegate}
            - {name: temporary, mountPath: /tmp}
      volumes:
        - {name: project, configMap: {name: tidegate-project}}
        - {name: temporary, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
