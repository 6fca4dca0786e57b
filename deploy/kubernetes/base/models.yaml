# The Hugging Face cache. The first worker downloads the model, and the others wait for it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: models
spec:
  # On a cluster of one node, ReadWriteOnce will do.
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 20Gi}
