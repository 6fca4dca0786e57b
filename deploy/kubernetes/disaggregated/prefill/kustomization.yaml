apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../worker
  - service.yaml
labels:
  - pairs: {app.kubernetes.io/component: prefill}
    includeSelectors: true
replicas:
  - {name: worker, count: 1}
patches:
  - target: {name: worker}
    patch: |
      - {op: replace, path: /metadata/name, value: prefill}
