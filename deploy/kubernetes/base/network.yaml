# Only this namespace reaches the workers. Add a rule for whatever scrapes their /metrics.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: workers
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tokenmill
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
      ports:
        - port: http
