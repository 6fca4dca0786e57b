# Workers behind vllm-router: kubectl apply -k deploy/kubernetes/base
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tokenmill
resources:
  - namespace.yaml
  - models.yaml
  - network.yaml
  - router.yaml
  - router-access.yaml
  - ../worker
# Any setting of `tokenmill serve`. A change gives the map a new name, which restarts the workers in turn.
configMapGenerator:
  - name: settings
    literals:
      - TOKENMILL_MODEL=HuggingFaceTB/SmolLM2-360M-Instruct
      - TOKENMILL_QUANT=q8_0
      - TOKENMILL_LOG_FORMAT=json
# Built from deploy/Dockerfile. Add a `newName` with your registry.
images:
  - {name: vllm-router, newTag: 0.1.17}
