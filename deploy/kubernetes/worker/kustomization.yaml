# One group of workers. ../base uses it as it is, and ../disaggregated a second time for prefill.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - disruption.yaml
# Built from deploy/Dockerfile. Add a `newName` with your registry.
images:
  - {name: tokenmill, newTag: 0.1.0}
