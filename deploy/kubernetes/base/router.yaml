apiVersion: v1
kind: Service
metadata:
  name: router
spec:
  selector:
    app.kubernetes.io/name: vllm-router
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: router
spec:
  # Routers do not share what they know of the workers' caches.
  replicas: 1
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: vllm-router
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: router
      enableServiceLinks: false
      terminationGracePeriodSeconds: 135
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: router
          image: vllm-router
          args:
            - --host=0.0.0.0
            - --port=30000
            - --prometheus-host=0.0.0.0
            - --prometheus-port=29000
            - --policy=cache_aware
            # By default it sends one worker 64 requests more than another, which suits a GPU.
            - --balance-abs-threshold=8
            # By default it takes three minutes to notice a node that has died.
            - --health-check-interval-secs=1
            - --health-failure-threshold=2
            - --health-success-threshold=1
            - --cb-failure-threshold=2
            - --cb-timeout-duration-secs=2
            - --retry-max-retries=10
            - --worker-startup-check-interval=1
            # While it waits for a pod that was ready and has died, it hears of no other pod.
            - --worker-startup-timeout-secs=10
            - --service-discovery
            - --service-discovery-namespace=$(NAMESPACE)
            - --service-discovery-port=8000
            - --selector
            - app.kubernetes.io/name=tokenmill
            - app.kubernetes.io/component=worker
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - {name: http, containerPort: 30000}
            - {name: metrics, containerPort: 29000}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi}
          livenessProbe:
            httpGet: {path: /liveness, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Ready once it has found a healthy worker.
          readinessProbe:
            httpGet: {path: /readiness, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
