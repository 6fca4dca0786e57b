apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
  labels: &labels
    app.kubernetes.io/name: tokenmill
    app.kubernetes.io/component: worker
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      # Otherwise a Service named tokenmill sets TOKENMILL_PORT to a URL, which stops the start.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The drain's delay and timeout, and time for the last errors to be read.
      terminationGracePeriodSeconds: 135
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tokenmill
          image: tokenmill
          args:
            - serve
            - --host=0.0.0.0
            - --port=8000
            # The router hears of a deletion before the worker stops taking requests.
            - --drain-delay=5
            - --drain-timeout=120
          envFrom:
            - configMapRef: {name: settings}
            - secretRef: {name: secrets, optional: true}
          ports:
            - {name: http, containerPort: 8000}
          # Threads and the cache are sized from these limits.
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
          # An hour to download and load the model. A download that is cut off resumes.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 1800
          # Not /healthz, which also answers when no replica can be restarted any more.
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 18
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: models}
        - name: scratch
          emptyDir: {}
