# The base's workers decode, and a second group computes their prompts. Both need one key:
#   kubectl apply -k deploy/kubernetes/disaggregated
#   kubectl -n tokenmill create secret generic transfer --from-literal=key="$(openssl rand -hex 32)"
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tokenmill
resources:
  - ../base
  - prefill
patches:
  - target: {kind: Deployment, labelSelector: app.kubernetes.io/name=tokenmill}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/env
        value:
          - name: TOKENMILL_TRANSFER_KEY
            valueFrom:
              secretKeyRef: {name: transfer, key: key}
  - target: {kind: Deployment, labelSelector: app.kubernetes.io/component=worker}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--transfer-peer=prefill:8000"}
  - target: {kind: Deployment, name: router}
    path: router.yaml
